"""The open questions with their countdowns, and the destinations that were denied lately."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable

from ..policy.hosts import wildcard_for
from ..policy.request import Request
from ..record.redact import Redactor
from ..record.schema import DecisionTrace
from .decision import Decision
from .events import ApprovalEvents
from .pending import MISSED_LIMIT, ApprovalKey, HeldRequest, PendingApproval, key_of, shown
from .session_rules import SessionRules

# Each held request keeps a connection open. Package managers open a few hundred at most.
WAITING_LIMIT = 1024
# More than anyone can read before the countdown ends.
QUESTION_LIMIT = 256
# Denied destinations that stay listed; the one tried longest ago drops out first.
DENIED_LIMIT = 100


class ApprovalQueue:
    """A destination has at most one question, either open or denied."""

    def __init__(
        self, journal: ApprovalEvents, standing: SessionRules, redactor: Redactor, timeout: float
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_open: Callable[[PendingApproval], None] = lambda _: None
        self.on_close: Callable[[PendingApproval], None] = lambda _: None
        self._journal = journal
        self._standing = standing
        self._redactor = redactor
        self._timeout = timeout
        self._open: dict[ApprovalKey, PendingApproval] = {}
        self._denied: dict[ApprovalKey, PendingApproval] = {}
        self._timers: dict[PendingApproval, asyncio.TimerHandle] = {}
        self._waiting = 0
        self._ids = itertools.count(1)
        self._serials = itertools.count(1)

    def inquiries(self) -> list[PendingApproval]:
        return sorted([*self._open.values(), *self._denied.values()], key=lambda each: each.id)

    def hold(self, request: Request) -> Decision | asyncio.Future[Decision]:
        inquiry = self._open.get(key_of(request))
        if self._waiting >= WAITING_LIMIT:
            return self.turn_away(request, f"{WAITING_LIMIT} requests wait for an answer already")
        if inquiry is None and len(self._open) >= QUESTION_LIMIT:
            return self.turn_away(request, f"{QUESTION_LIMIT} questions are open already")
        future: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        asked = HeldRequest(next(self._serials), request, future)
        if inquiry:
            inquiry.add(asked)
        else:
            self._ask([asked])
        self._waiting += 1
        future.add_done_callback(lambda _: self._notice_leaving(asked))
        self.on_change()
        return future

    def turn_away(self, request: Request, reason: str) -> Decision:
        """Deny without asking, and list the destination so that it can be allowed afterwards."""
        self.list_denied([HeldRequest(next(self._serials), request)])
        self.on_change()
        return self._denial(request, DecisionTrace(reason=reason))

    def list_denied(self, missed: list[HeldRequest]) -> None:
        """`missed` go to one destination, and none of them waits."""
        key = key_of(missed[0].request)
        if key in self._open:
            return
        inquiry = self._denied.pop(key, None) or self._inquiry(missed[0].request, denied=True)
        for asked in missed:
            inquiry.add(asked)
        self._keep_denied(inquiry)

    def take(
        self, inquiry: PendingApproval, covered: Callable[[HeldRequest], bool]
    ) -> list[HeldRequest]:
        """Remove the covered requests, for the caller to settle. The rest make a new question."""
        taken: list[HeldRequest] = []
        rest: list[HeldRequest] = []
        for asked in inquiry.asked:
            self._notice_leaving(asked)
            (taken if covered(asked) else rest).append(asked)
        if taken:
            self._close(inquiry)
            if any(asked.future for asked in rest):
                self._ask(rest)
            elif rest:
                self.list_denied(rest)
        return taken

    def release(self, asked: HeldRequest, trace: DecisionTrace) -> None:
        if future := self._stop_waiting(asked):
            future.set_result(Decision("approved", trace | DecisionTrace(held_ms=asked.held_ms)))

    def refuse(
        self, requests: Iterable[HeldRequest], trace: DecisionTrace, hint: bool = True
    ) -> None:
        for asked in requests:
            self._notice_leaving(asked)
            if future := self._stop_waiting(asked):
                held = trace | DecisionTrace(held_ms=asked.held_ms)
                future.set_result(self._denial(asked.request, held, hint))

    def deny(self, inquiry: PendingApproval, reason: str, hint: bool = True) -> None:
        """End an open question without an answer. It stays listed under its id."""
        self._close(inquiry)
        self.refuse(inquiry.asked, DecisionTrace(reason=reason), hint)
        inquiry.denied = True
        del inquiry.asked[MISSED_LIMIT:]
        self._keep_denied(inquiry)
        self.on_change()

    def deny_all(self, reason: str, hint: bool = True) -> None:
        for inquiry in list(self._open.values()):
            self.deny(inquiry, reason, hint)

    def _ask(self, requests: list[HeldRequest]) -> None:
        inquiry = self._inquiry(requests[0].request)
        inquiry.asked, inquiry.count = requests, len(requests)
        inquiry.newest = max(asked.serial for asked in requests)
        self._journal.asked(inquiry)
        self._timers[inquiry] = asyncio.get_running_loop().call_later(
            self._timeout, self.deny, inquiry, f"no answer within {self._timeout:g}s"
        )
        self._denied.pop(key_of(inquiry.request), None)
        self._open[key_of(inquiry.request)] = inquiry
        self.on_open(inquiry)

    def _inquiry(self, request: Request, denied: bool = False) -> PendingApproval:
        now = time.time()
        return PendingApproval(
            id=next(self._ids),
            request=request,
            shown=shown(request, self._redactor),
            wildcard=wildcard_for(request.host),
            asked_at=now,
            deadline=now if denied else now + self._timeout,
            denied=denied,
        )

    def _close(self, inquiry: PendingApproval) -> None:
        (self._denied if inquiry.denied else self._open).pop(key_of(inquiry.request), None)
        if timer := self._timers.pop(inquiry, None):
            timer.cancel()
            self.on_close(inquiry)

    def _keep_denied(self, inquiry: PendingApproval) -> None:
        self._denied[key_of(inquiry.request)] = inquiry
        if len(self._denied) > DENIED_LIMIT:
            del self._denied[next(iter(self._denied))]

    def _notice_leaving(self, asked: HeldRequest) -> None:
        """A future's callback runs a turn late, so whatever settles a request calls this too."""
        if asked.future and asked.future.cancelled():
            self._stop_waiting(asked)
            reason = "the client gave up before an answer"
            self._denial(asked.request, DecisionTrace(reason=reason, held_ms=asked.held_ms))
            self.on_change()

    def _stop_waiting(self, asked: HeldRequest) -> asyncio.Future[Decision] | None:
        future, asked.future = asked.future, None
        self._waiting -= future is not None
        return future

    def _denial(self, request: Request, trace: DecisionTrace, hint: bool = True) -> Decision:
        if hint and (line := self._standing.allow_line(request)):
            trace["allow_with"] = line
        return self._journal.denied(request, trace)
