"""Applies an answer to the questions and the rules, and takes it back."""

from collections import deque
from dataclasses import dataclass, field

from ..policy.policy import Policy
from ..policy.request import Request
from ..record.schema import DecisionTrace
from ..util.errors import CrenelError
from .events import ApprovalEvents
from .pending import HeldRequest, PendingApproval
from .queue import ApprovalQueue
from .session_rules import SessionRule, SessionRules
from .validation import ValidAnswer

# Undo is for a slip of the finger; an older remembered rule goes with `policy forget`.
UNDO_LIMIT = 32


@dataclass
class _Given:
    request: Request
    reply: ValidAnswer
    answered: SessionRule | None = None
    settled: int = 0
    """Requests that were waiting."""
    passes: int = 0
    blocked: list[list[HeldRequest]] = field(default_factory=list[list[HeldRequest]])
    """For each question, the requests that did not go out. Undo lists them again."""

    @property
    def rule(self) -> str | None:
        return self.answered.text if self.answered else None

    def __str__(self) -> str:
        verb = "allowed" if self.reply.allow else "denied"
        lasting = {"once": "once", "run": "for this run", "always": "always"}[self.reply.scope]
        rule = f" ({self.rule})" if self.rule else ""
        return f"{verb} {self.request.destination} {lasting}{rule}"


class Answers:
    def __init__(
        self, desk: ApprovalQueue, standing: SessionRules, journal: ApprovalEvents
    ) -> None:
        self._desk = desk
        self._standing = standing
        self._journal = journal
        self._given: deque[_Given] = deque(maxlen=UNDO_LIMIT)

    def to_question(self, inquiry: PendingApproval, newest: int, reply: ValidAnswer) -> str:
        request = inquiry.request
        if reply.applies_to == "wildcard" and not inquiry.wildcard:
            raise CrenelError(f"no wildcard is offered for {request.host}. Answer for the host")
        if reply.applies_to == "path" and request.kind == "tcp":
            raise CrenelError("a raw connection has no path. Answer for the host")
        if reply.scope != "once":
            return self.with_rule(request, reply)

        def counted(asked: HeldRequest) -> bool:
            in_scope = reply.applies_to != "path" or asked.request == request
            return in_scope and asked.serial <= newest

        taken = self._desk.take(inquiry, counted)
        if not taken:
            raise CrenelError("that answer covers no request. See `crenel pending`")
        given = _Given(request, reply)
        self._settle(given, request, taken)
        if not reply.allow and not inquiry.denied:
            self._desk.list_denied(taken)
        return self._finish(given)

    def with_rule(self, request: Request, reply: ValidAnswer) -> str:
        """Add the rule, and settle every request that it covers, in whichever question."""
        answered = self._standing.add_rule(request, reply)
        given = _Given(request, reply, answered)
        covering = Policy([answered.rule])
        for inquiry in self._desk.inquiries():
            taken = self._desk.take(
                inquiry, lambda asked: covering.decide(asked.request).action != "unlisted"
            )
            if taken:
                self._settle(given, taken[0].request, taken)
        if not given.blocked:
            self._journal.answered(request, reply, given.rule, released=0)
        return self._finish(given)

    def undo(self) -> str:
        if not self._given:
            raise CrenelError("there is no answer to undo")
        given = self._given[-1]
        if given.answered:
            self._standing.remove_rule(given.answered)
        self._given.pop()
        gone = given.settled + given.passes - self._standing.remove_passes(given.reply)
        for missed in filter(None, given.blocked):
            self._list_again(missed)
        message = f"undone: {given}"
        if given.reply.allow and gone:
            message += f"; {gone} released request(s) cannot be recalled"
        elif given.reply.allow and given.answered:
            message += "; any request that it let through cannot be recalled"
        self._journal.undone(given.request, given.reply, given.rule, message)
        self._desk.on_change()
        return message

    def _settle(self, given: _Given, request: Request, taken: list[HeldRequest]) -> None:
        reply = given.reply
        waiting = [asked for asked in taken if asked.future]
        missed = [asked for asked in taken if not asked.future]
        self._journal.answered(request, reply, given.rule, len(waiting))
        given.settled += len(waiting)
        trace = reply.trace()
        if given.answered:
            trace |= DecisionTrace(rule=given.answered.text, origin=given.answered.rule.origin)
        if not reply.allow:
            self._desk.refuse(waiting, trace)
            given.blocked.append(taken)
            return
        for asked in waiting:
            self._desk.release(asked, trace)
        given.blocked.append(missed)
        if reply.scope == "once":
            given.passes = len(missed)
            for asked in missed:
                self._standing.add_pass(asked.request, reply)

    def _list_again(self, missed: list[HeldRequest]) -> None:
        listed = {asked for inquiry in self._desk.inquiries() for asked in inquiry.asked}
        if listed.isdisjoint(missed):
            self._desk.list_denied(missed)

    def _finish(self, given: _Given) -> str:
        self._given.append(given)
        self._desk.on_change()
        if given.settled:
            verb = "released" if given.reply.allow else "refused"
            return f"{given}; {given.settled} request(s) {verb}"
        return f"{given}; a retry will pass" if given.reply.allow else str(given)
