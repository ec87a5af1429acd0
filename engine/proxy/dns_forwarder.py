"""Looks up the records that cannot be made up, such as SRV and TXT, for allowed hosts only."""

from collections.abc import Callable

from ..approvals.authorizer import Authorizer
from ..config.settings import NetworkSettings
from ..policy.dns_queries import decide_query, host_of, rule_for_query
from ..record.events import DnsForwarded, DnsUnanswered
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..util.text import first_lines
from .dns import REFUSED, SERVER_FAILURE, RecordQuery, reply_to

# Each look-up holds a socket.
MOST_AT_ONCE = 64
# Each unanswered query is recorded once, up to this many.
UNANSWERED_LIMIT = 1000
# More would push the command's own output off the screen.
SUMMARY_LINES = 5


class DnsForwarder:
    def __init__(
        self, settings: NetworkSettings, authorizer: Authorizer, recorder: Recorder
    ) -> None:
        self._settings, self._authorizer, self._recorder = settings, authorizer, recorder
        self._under_way = 0
        self._unanswered: dict[RecordQuery, str] = {}

    def takes(self, asked: RecordQuery) -> bool:
        """Returns False for a host given by `--add-host`, which no real server speaks for."""
        return host_of(*asked) not in self._settings.add_hosts

    async def answer(self, query: bytes, asked: RecordQuery, send: Callable[[bytes], None]) -> None:
        """Sends the reply to the datagram `query`, which asks for `asked`."""
        verdict = decide_query(self._authorizer.policy, *asked)
        trace = DecisionTrace(reason=verdict.reason)
        if verdict.action == "unlisted" and self._settings.unlisted == "allow":
            trace["reason"] = f"{verdict.reason}; passed by --unlisted allow"
        elif verdict.action != "allow":
            if verdict.action == "unlisted":
                trace["allow_with"] = rule_for_query(*asked)
            if verdict.action != "mute":
                self._report(asked, trace)
            send(reply_to(query, REFUSED))
            return
        try:
            reply = await self._look_up(query, asked, trace)
        except OSError as error:
            self._report(asked, DecisionTrace(reason=str(error)))
            reply = reply_to(query, SERVER_FAILURE)
        else:
            self._unanswered.pop(asked, None)
        send(reply)

    def warnings(self) -> list[str]:
        """Returns the exit summary's lines about the queries that never got an answer."""
        return first_lines([*self._unanswered.values()], SUMMARY_LINES)

    async def _look_up(self, query: bytes, asked: RecordQuery, trace: DecisionTrace) -> bytes:
        from . import dns_client  # Most runs never need it, and its library is slow to import.

        if self._under_way >= MOST_AT_ONCE:
            raise OSError(f"{MOST_AT_ONCE} other look-ups were under way")
        name, record_type = asked
        message = f"looked up {record_type} {name}"
        self._recorder.event(
            DnsForwarded(msg=message, host=name, record_type=record_type, trace=trace)
        )
        self._recorder.write_ahead()
        if failure := self._recorder.failure:
            raise OSError(failure)
        self._under_way += 1
        try:
            return await dns_client.look_up(asked, reply_to(query, 0))
        finally:
            self._under_way -= 1

    def _report(self, asked: RecordQuery, trace: DecisionTrace) -> None:
        if asked in self._unanswered or len(self._unanswered) >= UNANSWERED_LIMIT:
            return
        name, record_type = asked
        line = trace.get("allow_with")
        advice = f"allow with: {line}" if line else trace.get("reason")
        message = f"DNS query for {record_type} {name} got no answer; {advice}"
        self._unanswered[asked] = self._recorder.redactor.text(message)
        self._recorder.event(
            DnsUnanswered(msg=message, host=name, record_type=record_type, trace=trace)
        )
