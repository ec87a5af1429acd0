"""Records the authorizer's events, and counts denials for the exit summary."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..control.frames import Blocked
from ..policy.request import Request
from ..record.schema import DecisionTrace, Level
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
        self._recorder = recorder
        self._tallies: dict[str, _Tally] = {}
        self._untallied = 0
        self._audited = Counter[str]()

    def denied(self, request: Request, trace: DecisionTrace) -> Decision:
        self._tally(request, trace)
        self._refusal("warn", "net.denied", "blocked", request, trace)
        return Decision("denied", trace)

    def muted(self, request: Request, trace: DecisionTrace) -> Decision:
        self._refusal("debug", "net.muted", "muted", request, trace)
        return Decision("muted", trace)

    def requested(self, pending: PendingApproval) -> None:
        message = f"asking about {pending.request.destination}"
        self._write("info", "net.approval_requested", message, **self._about(pending.request))

    def answered(
        self, request: Request, answer: ValidAnswer, rule: str | None, released: int
    ) -> None:
        """Records an allow, or a deny that adds a rule. Each refused request has a `net.denied`."""
        data = self._about(request) | {"scope": answer.scope, "by": answer.by}
        if rule:
            data |= {"applies_to": answer.applies_to, "rule": rule}
        if answer.reference:
            data["reference"] = answer.reference
        if answer.allow:
            message = f"approved {request.destination} ({answer.scope})"
            self._write("info", "net.approved", message, **data, released=released)
        elif rule:
            self._write("info", "net.approval_refused", f"added {rule} ({answer.scope})", **data)

    def undone(self, request: Request, answer: ValidAnswer, rule: str | None, message: str) -> None:
        data = self._about(request) | {"allow": answer.allow, "scope": answer.scope}
        self._write(
            "info", "net.approval_undone", message, **data, **{"rule": rule} if rule else {}
        )

    def audited(self, request: Request, verdict: str, decision: Decision) -> None:
        """Records a decision, with the rules' `verdict`, on which an enforcing run would act."""
        self._audited[verdict] += 1
        data = self._about(request) | {"verdict": verdict, "decision": decision.outcome}
        message = f"{decision.outcome} {request.destination} ({verdict})"
        self._write("info", "audit.decision", message, **data, **decision.trace)

    def audit_completed(self) -> None:
        counts = self._audited
        message = f"{counted(counts.total(), 'decision')}, {counts['unlisted']} covered by no rule"
        totals = {name: counts[name] for name in ("allow", "deny", "mute", "unlisted")}
        self._write("info", "audit.completed", message, decisions=counts.total(), **totals)

    def approver_failed(self, request: Request, cause: str, stderr: str) -> None:
        data = self._about(request) | {
            "stderr": self._recorder.redactor.text(stderr)[-STDERR_KEPT:]
        }
        self._write("error", "diag.approver_failed", f"the approver failed: {cause}", **data)

    def viewer_failed(self, error: Exception) -> None:
        self._write("error", "diag.viewer_failed", f"a viewer was not told of a change: {error!r}")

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
        self, level: Level, event: str, verb: str, request: Request, trace: DecisionTrace
    ) -> None:
        data = {"operation": "network-outbound"} | self._about(request)
        self._write(level, event, f"{verb} {request.destination}", **data, **trace)

    def _about(self, request: Request) -> dict[str, object]:
        data: dict[str, object] = {"host": request.host, "port": request.port}
        if request.method:
            visible = shown(request, self._recorder.redactor)
            data |= {"method": visible.method, "path": visible.path}
        return data

    def _write(self, level: Level, event: str, message: str, /, **data: object) -> None:
        self._recorder.event(level, "proxy", event, message, **data)
