"""Decides each request: by the rules, by an earlier answer, or by asking."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..config.settings import NetworkSettings
from ..control.messages import Answer, Question
from ..control.summary import Blocked, BlockedTotals
from ..policy.hosts import split_destination
from ..policy.policy import Policy, Verdict
from ..policy.rules import Request, Rule
from ..policy.topic import Topic
from ..record.events import ApproverFailed, ViewerFailed
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..util.errors import CrenelError
from . import validation
from .answers import Answers
from .decision_log import Decision, DecisionLog
from .queue import ApprovalQueue, PendingApproval
from .secret_decisions import SecretDecider
from .session_rules import SessionRules
from .validation import ValidAnswer

# The longest host name, and a port.
DESTINATION_LIMIT = 260
# The cause of an approver's failure is at the end of its stderr.
STDERR_KEPT = 2048
# While a question is open, the run looks this often whether another run has answered it for good.
FOLLOW_INTERVAL = 0.2


class Authorizer:
    """Decides a sandbox's requests, on the supervisor's loop. No method waits for an answer."""

    def __init__(
        self,
        settings: NetworkSettings,
        recorder: Recorder,
        can_answer: Callable[[], bool],
        question_ids: Iterator[int] | None = None,
    ) -> None:
        """The zones of a run share their `question_ids`."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_question: Callable[[Question], None] = lambda _: None
        self.can_notify: Callable[[], bool] = lambda: False
        """Whether a question would reach a person who is not watching."""
        self._settings = settings
        self._recorder = recorder
        self._can_answer = can_answer
        self._closed = False
        self._following = False
        self._rules = SessionRules(settings, recorder.redactor)
        self._log = DecisionLog(recorder, self._rules.allow_line)
        ids = question_ids or itertools.count(1)
        self._queue = ApprovalQueue(self._log, settings.ask_timeout, ids)
        self._answers = Answers(self._queue, self._rules, self._log)
        self._queue.on_change = lambda: self._notify(self.on_change)
        self._queue.on_open = self._opened
        self.secrets = SecretDecider(self.decide, self._rules, self._log, self._queue.on_change)
        self._approver = None
        if settings.approver:
            from .external_approver import ExternalApprover

            self._approver = ExternalApprover(
                settings, recorder.run_id, self._apply, self._approver_failed
            )
            self._queue.on_close = self._approver.dismiss

    @property
    def policy(self) -> Policy:
        """The rules in force now, with this run's answers and the project's remembered ones."""
        self._answers.follow_remembered()
        return self._rules.policy

    @property
    def latest_policy(self) -> Policy:
        """The rules as they were at the latest decision, which costs no system call."""
        return self._rules.policy

    def decide(self, request: Request) -> Decision | asyncio.Future[Decision]:
        """Returns the decision, or a future if the request is held: cancel that if the client gives
        up. It never raises, since a fault denies."""
        try:
            if reason := self._stop_reason():
                return self._log.denied(request, DecisionTrace(reason=reason))
            verdict = self.policy.decide(request)
            if request.topic:
                return self._follow_topic(request, request.topic, verdict)
            decision = self._follow(request, verdict)
            if self._settings.unlisted == "allow" and isinstance(decision, Decision):
                self._log.audited(request, verdict.action, decision)
        except Exception as error:
            return self.refuse(request, "fault", f"the decision failed: {error!r}")
        return decision

    def refuse(self, request: Request, guard: str, reason: str) -> Decision:
        """Records and returns the denial of a request that failed the proxy's check `guard`."""
        return self._log.refused(request, guard, reason)

    def questions(self) -> list[Question]:
        return [pending.question() for pending in self._queue.approvals()]

    def answer(self, answer: Answer) -> str:
        """Applies an answer and says in a line what was done, or raises `CrenelError`."""
        self._answers.follow_remembered()
        fields = validation.fields_of(answer)
        valid = validation.parse_answer(fields, by="user")
        if destination := validation.text(fields, "destination", DESTINATION_LIMIT):
            return self._answer_ahead(destination, valid)
        wanted, newest = validation.number(fields, "question"), validation.number(fields, "newest")
        for pending in self._queue.approvals():
            if pending.id == wanted:
                return self._apply(pending, newest, valid)
        raise CrenelError("that question was answered or has changed. See `crenel pending`")

    @property
    def answered_at(self) -> float:
        return self._answers.latest_at

    def undo(self) -> str:
        return self._answers.undo()

    def blocked(self) -> list[Blocked]:
        return self._log.blocked()

    def blocked_totals(self) -> BlockedTotals:
        return self._log.blocked_totals()

    def denial_counts(self) -> Counter[str]:
        return self._log.denial_counts

    def close(self, ended: str = "run") -> None:
        if self._closed:
            return
        self._closed = True
        self._queue.deny_all(f"the {ended} ended before an answer")
        if self._settings.unlisted == "allow":
            self._log.audit_completed()

    def _follow(self, request: Request, verdict: Verdict) -> Decision | asyncio.Future[Decision]:
        match verdict.action:
            case "allow":
                return Decision("allowed", self._rules.trace(verdict))
            case "deny":
                return self._log.denied(request, self._rules.trace(verdict))
            case "ask":
                assert isinstance(verdict.rule, Rule)
                return self._ask(
                    replace(request, ask=verdict.rule), verdict.reason, is_required=True
                )
            case "mute":
                return self._log.muted(request, self._rules.trace(verdict))
            case "unlisted":
                return self._unlisted(request, verdict.reason)

    def _follow_topic(
        self, request: Request, topic: Topic, verdict: Verdict
    ) -> Decision | asyncio.Future[Decision]:
        """Asks about whatever the rules leave open."""
        if verdict.action in ("allow", "deny"):
            return self._follow(request, verdict)
        if verdict.action == "unlisted" and topic.FOLLOWS_UNLISTED:
            return self._unlisted(request, verdict.reason)
        asked = replace(request, topic=topic.in_question(self._rules.policy, request))
        return self._ask(asked, verdict.reason, is_required=verdict.action == "ask")

    def _unlisted(self, request: Request, reason: str) -> Decision | asyncio.Future[Decision]:
        mode = self._settings.unlisted
        if mode == "allow":
            trace = DecisionTrace(reason=f"{reason}; passed by --unlisted allow")
            if line := self._rules.allow_line(request):
                trace["allow_with"] = line
            return Decision("allowed", trace)
        return self._ask(request, reason, may_ask=mode != "deny")

    def _ask(
        self, request: Request, reason: str, may_ask: bool = True, is_required: bool = False
    ) -> Decision | asyncio.Future[Decision]:
        """Holds the request if anyone can answer, unless an answer has let its retry through."""
        if valid := self._rules.use_allowance(request):
            return Decision("approved", valid.trace(), valid.mask)
        if may_ask and self._expects_answer(request):
            return self._queue.hold(request)
        if is_required:
            reason += ", and nobody is there to give one"
        return self._queue.deny_without_asking(request, reason)

    def _expects_answer(self, request: Request) -> bool:
        """A person who is away is asked once, so that retries neither wait nor notify again."""
        if self._settings.unlisted == "ask" or self._approver or self._can_answer():
            return True
        return not self._queue.was_denied(request) and self.can_notify()

    def _stop_reason(self) -> str | None:
        """Returns why nothing may pass any more, if so, and denies whatever still waits."""
        if failure := self._recorder.failure:
            self._queue.deny_all(failure, hint=False)
            return failure
        return "the run has ended" if self._closed else None

    def _apply(self, pending: PendingApproval, newest: int, valid: ValidAnswer) -> str:
        if reason := self._stop_reason():
            raise CrenelError(reason)
        return self._answers.to_question(pending, newest, valid)

    def _answer_ahead(self, destination: str, valid: ValidAnswer) -> str:
        if valid.mask:
            raise CrenelError("only a question about a secret can be answered with mask")
        if valid.scope == "once" or valid.applies_to == "path":
            raise CrenelError("an answer for once, or for a path, needs a question")
        host, port = split_destination(destination)
        if reason := self._stop_reason():
            raise CrenelError(reason)
        return self._answers.with_rule(Request(host, port or 443), valid)

    def _opened(self, pending: PendingApproval) -> None:
        self._follow_soon()
        if self._approver:
            self._approver.consult(pending)
        self._notify(lambda: self.on_question(pending.question()))

    def _follow_soon(self) -> None:
        """Follows the remembered rules for as long as a question is open."""

        def follow() -> None:
            self._following = False
            if any(not pending.denied for pending in self._queue.approvals()):
                self._follow_soon()
                with suppress(CrenelError, OSError):  # The next request is denied with the cause.
                    self._answers.follow_remembered()

        if not self._following:
            self._following = True
            asyncio.get_running_loop().call_later(FOLLOW_INTERVAL, follow)

    def _approver_failed(self, pending: PendingApproval, cause: str, stderr: str) -> None:
        """Denies the requests. The sandbox reads the reason, so only the record gets the cause."""
        message, about = f"the approver failed: {cause}", self._log.about(pending.request)
        stderr = self._recorder.redactor.text(stderr)[-STDERR_KEPT:]
        self._recorder.event(ApproverFailed(msg=message, request=about, stderr=stderr))
        self._queue.deny(pending, "the approver failed; `crenel logs show` has the cause")

    def _notify(self, tell: Callable[[], None]) -> None:
        """Calls a viewer's callback and records any error, which must not decide a request."""
        try:
            tell()
        except Exception as error:
            self._recorder.event(ViewerFailed(msg=f"a viewer was not told of a change: {error!r}"))
