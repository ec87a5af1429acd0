"""The requests behind one question."""

import time
from asyncio import Future
from dataclasses import dataclass, field, replace

from ..control.messages import Question
from ..policy.request import Kind, Request
from ..record.redact import Redactor
from ..util.text import clip, escape_controls
from .decision import Decision

type ApprovalKey = tuple[str, int, Kind]

# Enough to judge a request by, and small enough to send with every status.
PATH_SHOWN = 512
METHOD_SHOWN = 32
# Requests that no longer wait are kept so that their retries can pass; a client retries few.
MISSED_LIMIT = 64


def key_of(request: Request) -> ApprovalKey:
    """Raw TCP and HTTP need different rules, so they never share a question."""
    return request.host, request.port, request.kind


def shown(request: Request, redactor: Redactor) -> Request:
    """The request as people and the record may see it. Rules never use this form."""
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
    """An id stands for one `request` for good, so an answer covers what was shown under it."""

    id: int
    request: Request
    shown: Request
    wildcard: str | None
    asked_at: float
    deadline: float
    denied: bool = False
    count: int = 0
    newest: int = 0
    asked: list[HeldRequest] = field(default_factory=list[HeldRequest])

    def add(self, asked: HeldRequest) -> None:
        """A retry takes the place, and so the serial number, of the request that it repeats."""
        self.count += 1
        self.newest = max(self.newest, asked.serial)
        missed = [each for each in self.asked if each.future is None]
        if first_try := next((each for each in missed if each.request == asked.request), None):
            asked.serial = first_try.serial
            self.asked[self.asked.index(first_try)] = asked
            return
        if len(missed) >= MISSED_LIMIT:
            self.asked.remove(missed[-1])
        self.asked.append(asked)

    @property
    def waits(self) -> bool:
        return any(each.future for each in self.asked)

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
