"""Defines a pending approval, the requests that it holds, and the decision that each gets."""

import time
from asyncio import Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..control.messages import Question
from ..policy.request import Request, RequestKind
from ..record.redaction.redactor import Redactor
from ..record.schema import DecisionTrace, Outcome
from ..util.text import clip, escape_controls

type ApprovalKey = tuple[str, int, RequestKind]

# Enough to judge a request by, and small enough to send with every status.
PATH_SHOWN = 512
METHOD_SHOWN = 32
# Requests that no longer wait are kept so that their retries can pass; a client retries few.
MISSED_LIMIT = 64


class Decision(NamedTuple):
    outcome: Outcome
    trace: DecisionTrace

    @property
    def passes(self) -> bool:
        return self.outcome in ("allowed", "approved")


def key_of(request: Request) -> ApprovalKey:
    """Returns the key that groups requests. Raw TCP and HTTP stay apart: their rules differ."""
    return request.host, request.port, request.kind


def shown(request: Request, redactor: Redactor) -> Request:
    """Returns the request redacted and clipped, for people and the record. Rules never use this."""
    method, path = (
        escape_controls(redactor.text(request.method)),
        escape_controls(redactor.text(request.path)),
    )
    return replace(request, method=clip(method, METHOD_SHOWN), path=clip(path, PATH_SHOWN))


@dataclass(slots=True, eq=False)
class HeldRequest:
    serial: int
    request: Request
    future: Future[Decision] | None = None
    """None once the request was answered or its client gave up."""
    since: float = field(default_factory=time.monotonic)

    @property
    def held_ms(self) -> float:
        return round((time.monotonic() - self.since) * 1000, 1)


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

    @property
    def waits(self) -> bool:
        return any(each.future for each in self.held)

    def question(self) -> Question:
        return Question(
            id=self.id,
            state="denied" if self.denied else "waiting" if self.waits else "abandoned",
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
        )
