"""Applies an answer to the pending approvals and the session's rules, and undoes it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..policy.carried_secrets import Carried
from ..policy.rules import Request
from ..record.events import ApprovalRefused, ApprovalUndone, Approved, RulesChanged
from ..record.schema import DecisionTrace
from ..util.errors import CrenelError
from ..util.text import counted, first_few
from .decision_log import DecisionLog
from .queue import ApprovalQueue, HeldRequest, PendingApproval
from .session_rules import SessionRule, SessionRules
from .validation import ValidAnswer

# Undo is for a slip of the finger; an older remembered rule goes with `policy forget`.
UNDO_LIMIT = 32
RULES_NAMED = 5


@dataclass
class _AppliedAnswer:
    request: Request
    answer: ValidAnswer
    added: list[SessionRule] = field(default_factory=list[SessionRule])
    settled: int = 0
    """Requests that were waiting."""
    allowances: int = 0
    blocked: list[list[HeldRequest]] = field(default_factory=list[list[HeldRequest]])
    """For each question, the requests that did not go out. Undo lists them again."""
    take_back: Callable[[], None] | None = None
    """Undoes what the answer changed in its topic."""
    at: float = field(default_factory=time.monotonic)

    @property
    def rule(self) -> str | None:
        return "; ".join(each.text for each in self.added) or None

    @property
    def subject(self) -> str:
        topic = self.request.topic
        return topic.subject(self.request) if topic else self.request.destination

    def __str__(self) -> str:
        verb = "masked" if self.answer.mask else "allowed" if self.answer.allow else "denied"
        lasting = {"once": "once", "run": "for this run", "always": "always"}[self.answer.scope]
        rules = first_few([each.text for each in self.added], RULES_NAMED)
        return f"{verb} {self.subject} {lasting}" + f" ({rules})" * bool(rules)


class Answers:
    def __init__(self, queue: ApprovalQueue, rules: SessionRules, log: DecisionLog) -> None:
        self._queue = queue
        self._rules = rules
        self._log = log
        self._applied: deque[_AppliedAnswer] = deque(maxlen=UNDO_LIMIT)

    @property
    def latest_at(self) -> float:
        """When the answer was given that `undo` would take back, on the monotonic clock, or 0."""
        return self._applied[-1].at if self._applied else 0

    def to_question(self, pending: PendingApproval, newest: int, answer: ValidAnswer) -> str:
        request, topic = pending.request, pending.request.topic
        if answer.applies_to == "wildcard" and not pending.wildcard:
            raise CrenelError(f"no wildcard is offered for {request.host}. Answer for the host")
        if answer.applies_to == "path" and request.kind == "tcp":
            raise CrenelError("a raw connection has no path. Answer for the host")
        if answer.mask and not isinstance(topic, Carried):
            raise CrenelError("that question is not about a secret, so there is nothing to mask")
        if answer.mask and isinstance(topic, Carried) and not topic.can_mask:
            raise CrenelError("the secret cannot be masked where it is. Send it, or deny")
        if topic and answer.scope not in topic.SCOPES:
            raise CrenelError(f"that question takes only the scope {' or '.join(topic.SCOPES)}")
        if answer.scope != "once":
            return self.with_rule(request, answer)

        def covered(held: HeldRequest) -> bool:
            in_scope = answer.applies_to != "path" or held.request == request
            return in_scope and held.serial <= newest

        taken = self._queue.take(pending, covered)
        if not taken:
            raise CrenelError("that answer covers no request. See `crenel pending`")
        applied = _AppliedAnswer(request, answer)
        applied.take_back = topic.allowed() if topic and answer.allow else None
        self._settle(applied, request, taken)
        if applied.take_back:
            self._settle_decided()
        if not answer.allow and not pending.denied:
            self._queue.list_denied(taken)
        return self._finish(applied)

    def with_rule(self, request: Request, answer: ValidAnswer) -> str:
        """Adds the answer's rules, and settles every held request that the rules now decide."""
        applied = _AppliedAnswer(request, answer, self._rules.add_rules(request, answer))
        decide, wanted = self._rules.policy.decide, "allow" if answer.allow else "deny"
        for pending in self._queue.approvals():
            taken = self._queue.take(pending, lambda held: decide(held.request).action == wanted)
            if taken:
                self._settle(applied, taken[0].request, taken)
        if not applied.blocked:
            self._record(applied, request, released=0)
        self._settle_decided()  # A mask rule denies what cannot be masked.
        return self._finish(applied)

    def follow_remembered(self) -> None:
        """Takes up what was remembered or forgotten elsewhere, and settles what that decides."""
        added, removed = self._rules.follow_remembered()
        if not (added or removed):
            return
        changes = [*(f"remembered {x}" for x in added), *(f"forgot {x}" for x in removed)]
        self._log.recorder.event(RulesChanged(msg="; ".join(changes), added=added, removed=removed))
        self._settle_decided()
        self._queue.on_change()

    def _settle_decided(self) -> None:
        decide = self._rules.policy.decide
        for pending in self._queue.approvals():
            for held in self._queue.take(
                pending, lambda held: decide(held.request).action in ("allow", "deny")
            ):
                verdict = decide(held.request)
                if verdict.action == "allow":
                    self._queue.release(held, self._rules.trace(verdict))
                else:
                    self._queue.refuse([held], self._rules.trace(verdict), hint=False)

    def undo(self) -> str:
        if not self._applied:
            raise CrenelError("there is no answer to undo")
        applied = self._applied[-1]
        answer = applied.answer
        for added in applied.added:
            self._rules.remove_rule(added)
        if applied.take_back:
            applied.take_back()
        self._applied.pop()
        gone = applied.settled + applied.allowances - self._rules.remove_allowances(answer)
        for missed in filter(None, applied.blocked):
            listed = {held for pending in self._queue.approvals() for held in pending.held}
            if listed.isdisjoint(missed):
                self._queue.list_denied(missed)
        message = f"undone: {applied}"
        if answer.allow and gone:
            message += f"; {counted(gone, 'sent request')} cannot be recalled"
        elif answer.allow and applied.added:
            message += "; any request that it let through cannot be recalled"
        about, allow, scope = self._log.about(applied.request), answer.allow, answer.scope
        self._log.recorder.event(
            ApprovalUndone(msg=message, request=about, allow=allow, scope=scope, rule=applied.rule)
        )
        self._queue.on_change()
        return message

    def _settle(self, applied: _AppliedAnswer, request: Request, taken: list[HeldRequest]) -> None:
        answer = applied.answer
        waiting = [held for held in taken if held.future]
        missed = [held for held in taken if not held.future]
        self._record(applied, request, len(waiting))
        applied.settled += len(waiting)
        trace = answer.trace()
        if applied.added:
            trace |= DecisionTrace(rule=applied.rule or "", origin=applied.added[0].rule.origin)
        if not answer.allow:
            self._queue.refuse(waiting, trace)
            applied.blocked.append(taken)
            return
        for held in waiting:
            self._queue.release(held, trace, answer.mask)
        applied.blocked.append(missed)
        if answer.scope == "once" and not applied.take_back:
            applied.allowances = len(missed)
            for held in missed:
                self._rules.add_allowance(held.request, answer)

    def _record(self, applied: _AppliedAnswer, request: Request, released: int) -> None:
        """Records an allow, or a deny that adds a rule. Each refused request has a `net.denied`."""
        answer, rule = applied.answer, applied.rule
        if answer.allow or rule:
            subject = replace(applied, request=request).subject
            what = (
                f"{'masked' if answer.mask else 'approved'} {subject}"
                if answer.allow
                else f"added {rule}"
            )
            event = (Approved if answer.allow else ApprovalRefused)(
                msg=f"{what} ({answer.scope})",
                request=self._log.about(request),
                scope=answer.scope,
                by=answer.by,
                applies_to=answer.applies_to if rule else None,
                rule=rule,
                reference=answer.reference or None,
                released=released if answer.allow else None,
                mask=answer.mask or None,
            )
            self._log.recorder.event(event)

    def _finish(self, applied: _AppliedAnswer) -> str:
        self._applied.append(applied)
        self._queue.on_change()
        if applied.settled:
            verb = "let through" if applied.answer.allow else "blocked"
            return f"{applied}; {counted(applied.settled, 'request')} {verb}"
        return f"{applied}; a retry will pass" if applied.answer.allow else str(applied)
