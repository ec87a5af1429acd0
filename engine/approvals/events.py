"""Records the authorizer's events, and counts denials for the exit summary."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..control.summary import Blocked
from ..policy.request import Request
from ..record import events
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..util.text import counted
from .pending import Decision, PendingApproval, shown
from .validation import ValidAnswer

# The summary counts any further destinations in one line; the record names them all.
BLOCKED_LIMIT = 1000
# The cause of an approver's failure is at the end of its stderr.
STDERR_KEPT = 2048


@dataclass(slots=True)
class _Tally:
    request: Request
    reason: str
    allowable: bool
    count: int = 0


class ApprovalEvents:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._write = recorder, recorder.event
        self._tallies: dict[str, _Tally] = {}
        self._untallied = 0
        self._audited = Counter[str]()

    def denied(self, request: Request, trace: DecisionTrace) -> Decision:
        self._tally(request, trace)
        self._refusal(
            events.DeniedByAnswer if trace.get("by") else events.RequestDenied,
            "blocked",
            request,
            trace,
        )
        return Decision("denied", trace)

    def muted(self, request: Request, trace: DecisionTrace) -> Decision:
        self._refusal(events.RequestMuted, "muted", request, trace)
        return Decision("muted", trace)

    def requested(self, pending: PendingApproval) -> None:
        message = f"asking about {pending.request.destination}"
        self._write(events.ApprovalRequested(msg=message, request=self._about(pending.request)))

    def answered(
        self, request: Request, answer: ValidAnswer, rule: str | None, released: int
    ) -> None:
        """Records an allow, or a deny that adds a rule. Each refused request has a `net.denied`."""
        if answer.allow or rule:
            what = f"approved {request.destination}" if answer.allow else f"added {rule}"
            event = (events.Approved if answer.allow else events.ApprovalRefused)(
                msg=f"{what} ({answer.scope})",
                request=self._about(request),
                scope=answer.scope,
                by=answer.by,
                applies_to=answer.applies_to if rule else None,
                rule=rule,
                reference=answer.reference or None,
                released=released if answer.allow else None,
            )
            self._write(event)

    def undone(self, request: Request, answer: ValidAnswer, rule: str | None, message: str) -> None:
        about, allow, scope = self._about(request), answer.allow, answer.scope
        self._write(
            events.ApprovalUndone(msg=message, request=about, allow=allow, scope=scope, rule=rule)
        )

    def audited(self, request: Request, verdict: str, decision: Decision) -> None:
        """Records a decision, with the rules' `verdict`, on which an enforcing run would act."""
        self._audited[verdict] += 1
        event = events.AuditDecision(
            msg=f"{decision.outcome} {request.destination} ({verdict})",
            request=self._about(request),
            verdict=verdict,
            decision=decision.outcome,
            trace=decision.trace,
        )
        self._write(event)

    def audit_completed(self) -> None:
        counts = self._audited
        message = f"{counted(counts.total(), 'decision')}, {counts['unlisted']} covered by no rule"
        totals = {name: counts[name] for name in ("allow", "deny", "mute", "unlisted")}
        self._write(events.AuditCompleted(msg=message, decisions=counts.total(), **totals))

    def approver_failed(self, request: Request, cause: str, stderr: str) -> None:
        message, about = f"the approver failed: {cause}", self._about(request)
        stderr = self._recorder.redactor.text(stderr)[-STDERR_KEPT:]
        self._write(events.ApproverFailed(msg=message, request=about, stderr=stderr))

    def viewer_failed(self, error: Exception) -> None:
        self._write(events.ViewerFailed(msg=f"a viewer was not told of a change: {error!r}"))

    def blocked(self, allow_line: Callable[[Request], str | None]) -> list[Blocked]:
        """Lists the blocked destinations, most often blocked first. The hints are made now, since
        an answer may have added a deny rule."""
        rows = [
            Blocked(
                destination=destination,
                count=tally.count,
                allow_with=allow_line(tally.request) if tally.allowable else None,
                reason=tally.reason,
            )
            for destination, tally in self._tallies.items()
        ]
        rows.sort(key=lambda row: row["count"], reverse=True)
        if count := self._untallied:
            others, reason = "other destinations", "see the record"
            rows.append(Blocked(destination=others, count=count, allow_with=None, reason=reason))
        return rows

    def _tally(self, request: Request, trace: DecisionTrace) -> None:
        """Counts a denial. A destination shows the latest that a rule could lift, if any."""
        before = self._tallies.get(request.destination)
        if before is None and len(self._tallies) >= BLOCKED_LIMIT:
            self._untallied += 1
            return
        tally = _Tally(request, trace.get("reason", ""), "allow_with" in trace)
        if before and before.allowable and not tally.allowable:
            tally = before
        tally.count = before.count + 1 if before else 1
        self._tallies[request.destination] = tally

    def _refusal(
        self, event: type[events.RequestDenied], verb: str, request: Request, trace: DecisionTrace
    ) -> None:
        message, about = f"{verb} {request.destination}", self._about(request)
        self._write(event(msg=message, operation="network-outbound", request=about, trace=trace))

    def _about(self, request: Request) -> events.RequestFields:
        about = events.RequestFields(host=request.host, port=request.port)
        if request.method:
            visible = shown(request, self._recorder.redactor)
            about["method"], about["path"] = visible.method, visible.path
        return about
