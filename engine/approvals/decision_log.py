"""Records the authorizer's decisions, and counts denials for the exit summary."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast

from ..control.summary import Blocked, BlockedTotals
from ..policy.rules import Request
from ..record import events
from ..record.redaction.redactor import Redactor
from ..record.schema import DecisionTrace, Outcome
from ..record.writer import Recorder
from ..util.text import clip, counted, escape_controls

# Enough to judge a request by, and small enough to send with every status.
PATH_SHOWN = 512
METHOD_SHOWN = 32
# Further destinations are only counted; the record names them all.
BLOCKED_LIMIT = 1000


class Decision(NamedTuple):
    outcome: Outcome
    trace: DecisionTrace
    masks: bool = False
    """Whether the answer was to mask the secrets that were asked about."""

    @property
    def passes(self) -> bool:
        return self.outcome in ("allowed", "approved")


def shown(request: Request, redactor: Redactor) -> Request:
    """Returns the request redacted and clipped, for people and the record. Rules never use this."""
    method = clip(escape_controls(redactor.text(request.method)), METHOD_SHOWN)
    path = clip(escape_controls(redactor.text(request.path)), PATH_SHOWN)
    return replace(request, host=redactor.only_known(request.host), method=method, path=path)


class DecisionLog:
    def __init__(self, recorder: Recorder, allow_line: Callable[[Request], str | None]) -> None:
        self.recorder = recorder
        self.denial_recorders: dict[str, Callable[[Request, DecisionTrace], None]] = {}
        """By the kind of topic, what records a denial in place of `net.call_denied`."""
        self._allow_line = allow_line
        self._denials = Counter[str]()
        self._examples: dict[str, tuple[Request, DecisionTrace]] = {}
        """Each destination's latest denial, or the latest that a rule could lift, if any."""
        self._further_requests = 0
        self._further_hashes: set[int] = set()
        """Tells the destinations past the limit apart, in far fewer bytes than each adds to the
        record, whose size is capped."""
        self._audited = Counter[str]()
        self.denial_counts = Counter[str]()
        """By the kind of topic, or `network` for a destination. Muted requests are left out."""

    def denied(self, request: Request, trace: DecisionTrace, *, hint: bool = False) -> Decision:
        """Records and returns a denial. `hint` adds the rule that would allow the request."""
        self.denial_counts[request.topic.KIND if request.topic else "network"] += 1
        if hint and (line := self._allow_line(request)):
            trace = trace | DecisionTrace(allow_with=line)
        if request.topic:
            self.denial_recorders.get(request.topic.KIND, self._topic_denied)(request, trace)
            reason = f"the request {request.topic.reason}; {trace.get('reason')}"
            reason = self.recorder.redactor.text(reason)
            return Decision("denied", trace | DecisionTrace(reason=reason))
        self._count(request, trace)
        event = events.DeniedByAnswer if trace.get("by") else events.RequestDenied
        self._refusal(event, "blocked", request, trace)
        return Decision("denied", trace)

    def refused(self, request: Request, guard: str, reason: str) -> Decision:
        """Returns the denial for a failed check, which stands even if it cannot be recorded."""
        trace = DecisionTrace(reason=reason, guards=[guard])
        with suppress(Exception):
            self.denied(request, trace)
        return Decision("denied", trace)

    def muted(self, request: Request, trace: DecisionTrace) -> Decision:
        self._refusal(events.RequestMuted, "muted", request, trace)
        return Decision("muted", trace)

    def audited(self, request: Request, verdict: str, decision: Decision) -> None:
        """Records a decision, with the rules' `verdict`, on which an enforcing run would act."""
        self._audited[verdict] += 1
        event = events.AuditDecision(
            msg=f"{decision.outcome} {request.destination} ({verdict})",
            request=self.about(request),
            verdict=verdict,
            decision=decision.outcome,
            trace=decision.trace,
        )
        self.recorder.event(event)

    def audit_completed(self) -> None:
        counts = self._audited
        message = f"{counted(counts.total(), 'decision')}, {counts['unlisted']} covered by no rule"
        totals = {name: counts[name] for name in ("allow", "deny", "mute", "unlisted")}
        totals |= counts
        self.recorder.event(events.AuditCompleted(msg=message, decisions=counts.total(), **totals))

    def blocked(self) -> list[Blocked]:
        """Lists the blocked destinations, most often blocked first. The hints are made now, since
        an answer may have added a deny rule."""
        rows: list[Blocked] = []
        redact = self.recorder.redactor.only_known
        for where, count in self._denials.most_common():
            request, trace = self._examples[where]
            line = self._allow_line(request) if "allow_with" in trace else None
            reason = redact(trace.get("reason", ""))
            if (name := redact(where)) != where:  # No rule should hold a secret.
                line = None
            rows.append(Blocked(destination=name, count=count, allow_with=line, reason=reason))
        return [*map(self.recorder.in_zone, rows)]

    def blocked_totals(self) -> BlockedTotals:
        return BlockedTotals(
            requests=self._denials.total() + self._further_requests,
            destinations=len(self._denials) + len(self._further_hashes),
        )

    def about(self, request: Request) -> events.RequestFields:
        """Returns the request as an event may name it."""
        about = events.RequestFields(host=request.host, port=request.port)
        if request.method:
            visible = shown(request, self.recorder.redactor)
            about["method"], about["path"] = visible.method, visible.path
        if request.topic:
            about.update(cast(events.RequestFields, request.topic.event_fields()))
        return about

    def _topic_denied(self, request: Request, trace: DecisionTrace) -> None:
        assert request.topic
        message = f"denied {request.topic.subject(request)}: {trace.get('reason')}"
        self.recorder.event(
            events.CallDenied(msg=message, request=self.about(request), trace=trace)
        )

    def _count(self, request: Request, trace: DecisionTrace) -> None:
        destination = request.destination
        if destination not in self._denials and len(self._denials) >= BLOCKED_LIMIT:
            self._further_requests += 1
            if not self.recorder.failure:
                self._further_hashes.add(hash(destination))
            return
        self._denials[destination] += 1
        _, before = self._examples.get(destination, (request, trace))
        if "allow_with" in trace or "allow_with" not in before:
            self._examples[destination] = request, trace

    def _refusal(
        self, event: type[events.RequestDenied], verb: str, request: Request, trace: DecisionTrace
    ) -> None:
        message, about = f"{verb} {request.destination}", self.about(request)
        self.recorder.event(
            event(msg=message, operation="network-outbound", request=about, trace=trace)
        )
