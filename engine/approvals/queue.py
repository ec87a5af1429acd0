"""Keeps the pending approvals with their countdowns, and the destinations denied lately."""

import asyncio
import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import cast

from ..control.messages import Question
from ..policy.hosts import wildcard_for
from ..policy.rules import Request
from ..record.events import ApprovalRequested
from ..record.schema import DecisionTrace
from .decision_log import Decision, DecisionLog, shown

# Each held request keeps a connection open. Package managers open a few hundred at most.
WAITING_LIMIT = 1024
# More than anyone can read before the countdown ends.
QUESTION_LIMIT = 256
# Denied destinations that stay listed; the one tried longest ago drops out first.
DENIED_LIMIT = 100
# Requests that no longer wait are kept so that their retries can pass; a client retries few.
MISSED_LIMIT = 64
# Of a question's requests, this many can be looked at.
PREVIEW_LIMIT = 10

GAVE_UP = "the client gave up before an answer"


@dataclass(slots=True, eq=False)
class HeldRequest:
    serial: int
    request: Request
    future: asyncio.Future[Decision] | None = None
    """None once the request was answered or its client gave up."""
    since: float = field(default_factory=time.monotonic)

    def timed(self, trace: DecisionTrace) -> DecisionTrace:
        """Returns `trace` with the time for which the request has been held."""
        return trace | DecisionTrace(held_ms=round((time.monotonic() - self.since) * 1000, 1))


@dataclass(eq=False)
class PendingApproval:
    """One question about a destination's requests. Its id never comes to stand for another
    `request`, so an answer covers what was shown under it."""

    id: int
    request: Request
    shown: Request
    wildcard: str | None
    asked_at: float
    deadline: float
    zone: str | None
    denied: bool = False
    count: int = 0
    newest: int = 0
    held: list[HeldRequest] = field(default_factory=list[HeldRequest])

    def add(self, held: HeldRequest) -> None:
        """Adds a request. A retry takes the place and serial number of the one that it repeats."""
        self.count += 1
        self.newest = max(self.newest, held.serial)
        missed = [each for each in self.held if each.future is None]
        if first_try := next((each for each in missed if each.request == held.request), None):
            held.serial = first_try.serial
            self.held[self.held.index(first_try)] = held
            return
        if len(missed) >= MISSED_LIMIT:
            self.held.remove(missed[-1])
        self.held.append(held)

    def question(self) -> Question:
        waits = any(each.future for each in self.held)
        question = Question(
            id=self.id,
            state="denied" if self.denied else "waiting" if waits else "abandoned",
            host=self.shown.host,
            port=self.shown.port,
            kind=self.shown.kind,
            method=self.shown.method,
            path=self.shown.path,
            count=self.count,
            newest=self.newest,
            asked_at=self.asked_at,
            deadline=self.deadline,
            wildcard=self.wildcard,
            cause=self.request.cause.chain if self.request.cause else [],
            span_ids=[held.request.span_id for held in self.held[:PREVIEW_LIMIT]],
        )
        if self.zone:
            question["zone"] = self.zone
        if self.request.ask:
            question["ask_rule"] = self.request.ask.text
        if topic := self.request.topic:
            question["topic"], question["reason"] = topic.KIND, topic.reason
            question["verb"], question["scopes"] = topic.VERB, [*topic.SCOPES]
            question.update(cast(Question, topic.details()))
        return question


class ApprovalQueue:
    """Holds requests until an answer. A key has at most one question, open or denied."""

    def __init__(self, log: DecisionLog, timeout: float, ids: Iterator[int]) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_open: Callable[[PendingApproval], None] = lambda _: None
        self.on_close: Callable[[PendingApproval], None] = lambda _: None
        self._log = log
        self._timeout = timeout
        self._open: dict[Hashable, PendingApproval] = {}
        self._denied: dict[Hashable, PendingApproval] = {}
        self._timers: dict[PendingApproval, asyncio.TimerHandle] = {}
        self._waiting = 0
        self._ids = ids
        self._serials = itertools.count(1)

    def approvals(self) -> list[PendingApproval]:
        return sorted([*self._open.values(), *self._denied.values()], key=lambda each: each.id)

    def was_denied(self, request: Request) -> bool:
        return _key_of(request) in self._denied

    def hold(self, request: Request) -> Decision | asyncio.Future[Decision]:
        pending = self._open.get(_key_of(request))
        if self._waiting >= WAITING_LIMIT:
            return self.deny_without_asking(
                request, f"{WAITING_LIMIT} requests wait for an answer already"
            )
        if pending is None and len(self._open) >= QUESTION_LIMIT:
            return self.deny_without_asking(request, f"{QUESTION_LIMIT} questions are open already")
        future: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        held = HeldRequest(next(self._serials), request, future)
        if pending:
            pending.add(held)
        else:
            self._ask([held])
        self._waiting += 1
        future.add_done_callback(lambda _: self._deny_if_abandoned(held))
        self.on_change()
        return future

    def deny_without_asking(self, request: Request, reason: str) -> Decision:
        """Denies a request, and lists its destination so that it can be allowed afterwards."""
        self.list_denied([HeldRequest(next(self._serials), request)])
        self.on_change()
        return self._log.denied(request, DecisionTrace(reason=reason), hint=True)

    def list_denied(self, missed: list[HeldRequest]) -> None:
        """Lists requests as denied. They all go to one destination, and none of them waits."""
        key = _key_of(missed[0].request)
        if key in self._open:
            return
        pending = self._denied.pop(key, None) or self._new_pending(missed[0].request, denied=True)
        for held in missed:
            pending.add(held)
        self._keep_denied(pending)

    def take(
        self, pending: PendingApproval, covered: Callable[[HeldRequest], bool]
    ) -> list[HeldRequest]:
        """Removes the covered requests, for the caller to settle. The rest make a new question."""
        taken: list[HeldRequest] = []
        rest: list[HeldRequest] = []
        for held in pending.held:
            self._deny_if_abandoned(held)
            (taken if covered(held) else rest).append(held)
        if taken:
            self._close(pending)
            if any(held.future for held in rest):
                self._ask(rest)
            elif rest:
                self.list_denied(rest)
        return taken

    def release(self, held: HeldRequest, trace: DecisionTrace, masks: bool = False) -> None:
        if future := self._stop_waiting(held):
            future.set_result(Decision("approved", held.timed(trace), masks))

    def refuse(
        self, requests: Iterable[HeldRequest], trace: DecisionTrace, hint: bool = True
    ) -> None:
        for held in requests:
            self._deny_if_abandoned(held)
            if future := self._stop_waiting(held):
                future.set_result(self._log.denied(held.request, held.timed(trace), hint=hint))

    def deny(self, pending: PendingApproval, reason: str, hint: bool = True) -> None:
        """Ends an open question without an answer. It stays listed under its id."""
        self._close(pending)
        self.refuse(pending.held, DecisionTrace(reason=reason), hint)
        pending.denied = True
        del pending.held[MISSED_LIMIT:]
        self._keep_denied(pending)
        self.on_change()

    def deny_all(self, reason: str, hint: bool = True) -> None:
        for pending in list(self._open.values()):
            self.deny(pending, reason, hint)

    def _ask(self, requests: list[HeldRequest]) -> None:
        pending = self._new_pending(requests[0].request)
        pending.held, pending.count = requests, len(requests)
        pending.newest = max(held.serial for held in requests)
        message = f"asking about {pending.request.destination}"
        if topic := pending.request.topic:
            message += f", as the request {topic.reason}"
        about = self._log.about(pending.request)
        self._log.recorder.event(ApprovalRequested(msg=message, request=about))
        self._timers[pending] = asyncio.get_running_loop().call_later(
            self._timeout, self.deny, pending, f"no answer within {self._timeout:g}s"
        )
        self._denied.pop(_key_of(pending.request), None)
        self._open[_key_of(pending.request)] = pending
        self.on_open(pending)

    def _new_pending(self, request: Request, denied: bool = False) -> PendingApproval:
        now, visible = time.time(), shown(request, self._log.recorder.redactor)
        return PendingApproval(
            id=next(self._ids),
            request=request,
            shown=visible,
            wildcard=wildcard_for(request.host) if visible.host == request.host else None,
            asked_at=now,
            deadline=now if denied else now + self._timeout,
            zone=self._log.recorder.zone,
            denied=denied,
        )

    def _close(self, pending: PendingApproval) -> None:
        (self._denied if pending.denied else self._open).pop(_key_of(pending.request), None)
        if timer := self._timers.pop(pending, None):
            timer.cancel()
            self.on_close(pending)

    def _keep_denied(self, pending: PendingApproval) -> None:
        self._denied[_key_of(pending.request)] = pending
        if len(self._denied) > DENIED_LIMIT:
            del self._denied[next(iter(self._denied))]

    def _deny_if_abandoned(self, held: HeldRequest) -> None:
        """Records a denial if the client has given up. A future's callback runs a turn late, so
        whatever settles a request calls this too."""
        if held.future and held.future.cancelled():
            self._stop_waiting(held)
            trace = DecisionTrace(reason=GAVE_UP)
            self._log.denied(held.request, held.timed(trace), hint=True)
            self.on_change()

    def _stop_waiting(self, held: HeldRequest) -> asyncio.Future[Decision] | None:
        future, held.future = held.future, None
        self._waiting -= future is not None
        return future


def _key_of(request: Request) -> Hashable:
    """Returns what the requests of one question share: their destination and kind.

    Under `net ask` they share the method and path too, since each is to be looked at.
    """
    if request.topic:
        return request.topic.key(request)
    return request if request.ask else replace(request, method="", path="")
