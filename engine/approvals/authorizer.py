"""Decides each request: by the rules, by an earlier answer, or by asking."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ..config.settings import Settings
from ..control.messages import Answer, Question
from ..policy.hosts import split_destination
from ..policy.policy import Policy, Verdict
from ..policy.request import Request
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..util.errors import CrenelError
from . import validation
from .answers import Answers
from .decision import Decision
from .events import ApprovalEvents, BlockedDestination
from .pending import PendingApproval
from .queue import ApprovalQueue
from .session_rules import SessionRules
from .validation import ValidAnswer

# The longest host name, and a port.
DESTINATION_LIMIT = 260


class Authorizer:
    """Lives on the supervisor's event loop. No method blocks on an answer."""

    def __init__(
        self, settings: Settings, recorder: Recorder, can_answer: Callable[[], bool]
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_question: Callable[[Question], None] = lambda _: None
        self._settings = settings
        self._recorder = recorder
        self._can_answer = can_answer
        self._closed = False
        self._journal = ApprovalEvents(recorder)
        self._standing = SessionRules(settings, recorder.redactor)
        self._desk = ApprovalQueue(
            self._journal, self._standing, recorder.redactor, settings.ask_timeout
        )
        self._answers = Answers(self._desk, self._standing, self._journal)
        self._desk.on_change = lambda: self._notify(self.on_change)
        self._desk.on_open = self._opened
        self._approver = None
        if settings.approver:
            from .external_approver import ExternalApprover

            self._approver = ExternalApprover(
                settings, recorder.run_id, self._apply, self._approver_failed
            )
            self._desk.on_close = self._approver.dismiss

    @property
    def policy(self) -> Policy:
        """The rules in force now, answers included."""
        return self._standing.policy

    def decide(self, request: Request) -> Decision | asyncio.Future[Decision]:
        """A future means held; cancel it if the client gives up. Never raises: a fault denies."""
        try:
            if reason := self._out_of_order():
                return self._journal.denied(request, DecisionTrace(reason=reason))
            verdict = self.policy.decide(request)
            decision = self._follow(request, verdict)
            if self._settings.unlisted == "allow" and isinstance(decision, Decision):
                self._journal.audited(request, verdict.action, decision)
        except Exception as error:
            return self.refuse(request, "fault", f"the decision failed: {error!r}")
        return decision

    def refuse(self, request: Request, guard: str, reason: str) -> Decision:
        """Record a refusal by one of the proxy's guards."""
        trace = DecisionTrace(reason=reason, guards=[guard])
        # The denial stands even if recording it is what fails.
        with suppress(Exception):
            self._journal.denied(request, trace)
        return Decision("denied", trace)

    def questions(self) -> list[Question]:
        return [inquiry.question() for inquiry in self._desk.inquiries()]

    def answer(self, answer: Answer) -> str:
        """Returns one line that says what was done. Raises `CrenelError` if nothing was."""
        fields = validation.fields_of(answer)
        reply = validation.parse_reply(fields, by="user")
        if destination := validation.text(fields, "destination", DESTINATION_LIMIT):
            return self._answer_ahead(destination, reply)
        wanted, newest = validation.number(fields, "question"), validation.number(fields, "newest")
        for inquiry in self._desk.inquiries():
            if inquiry.id == wanted:
                return self._apply(inquiry, newest, reply)
        raise CrenelError("that question was answered or has changed. See `crenel pending`")

    def undo(self) -> str:
        try:
            return self._answers.undo()
        except OSError as error:
            raise CrenelError(f"the remembered rule cannot be removed: {error}") from None

    def blocked(self) -> list[BlockedDestination]:
        return self._journal.blocked(self._standing.allow_line)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._desk.deny_all("the run ended before an answer")
        if self._settings.unlisted == "allow":
            self._journal.audit_completed()

    def _follow(self, request: Request, verdict: Verdict) -> Decision | asyncio.Future[Decision]:
        match verdict.action:
            case "allow":
                return Decision("allowed", self._standing.trace(verdict))
            case "deny":
                return self._journal.denied(request, self._standing.trace(verdict))
            case "mute":
                return self._journal.muted(request, self._standing.trace(verdict))
            case "unlisted":
                return self._unlisted(request, verdict.reason)

    def _unlisted(self, request: Request, reason: str) -> Decision | asyncio.Future[Decision]:
        mode = self._settings.unlisted
        if mode == "allow":
            trace = DecisionTrace(reason=f"{reason}; passed by --unlisted allow")
            if line := self._standing.allow_line(request):
                trace["allow_with"] = line
            return Decision("allowed", trace)
        if reply := self._standing.use_pass(request):
            return Decision("approved", reply.trace())
        if mode == "ask" or (mode == "auto" and (self._approver or self._can_answer())):
            return self._desk.hold(request)
        return self._desk.turn_away(request, reason)

    def _out_of_order(self) -> str | None:
        """Why nothing may pass any more. Whatever still waits is denied for the same reason."""
        if failure := self._recorder.failure:
            self._desk.deny_all(failure, hint=False)
            return failure
        return "the run has ended" if self._closed else None

    def _apply(self, inquiry: PendingApproval, newest: int, reply: ValidAnswer) -> str:
        return self._if_in_order(lambda: self._answers.to_question(inquiry, newest, reply))

    def _answer_ahead(self, destination: str, reply: ValidAnswer) -> str:
        if reply.scope == "once" or reply.applies_to == "path":
            raise CrenelError("an answer for once, or for a path, needs a question")
        host, port = split_destination(destination)
        request = Request(host, port or 443)
        return self._if_in_order(lambda: self._answers.with_rule(request, reply))

    def _if_in_order(self, apply: Callable[[], str]) -> str:
        if reason := self._out_of_order():
            raise CrenelError(reason)
        try:
            return apply()
        except OSError as error:
            raise CrenelError(f"the answer cannot be remembered: {error}") from None

    def _opened(self, inquiry: PendingApproval) -> None:
        if self._approver:
            self._approver.consult(inquiry)
        self._notify(lambda: self.on_question(inquiry.question()))

    def _approver_failed(self, inquiry: PendingApproval, cause: str, stderr: str) -> None:
        """The sandbox reads the denial's reason, so the particulars go to the record alone."""
        self._journal.approver_failed(inquiry.request, cause, stderr)
        self._desk.deny(inquiry, "the approver failed; `crenel logs show` has the cause")

    def _notify(self, tell: Callable[[], None]) -> None:
        """A viewer's fault must not decide a request."""
        try:
            tell()
        except Exception as error:
            self._journal.viewer_failed(error)
