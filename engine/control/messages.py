"""Defines what a supervisor tells its clients about a live run, and how they answer."""

from typing import Literal, NotRequired, TypedDict

from ..policy.request import Request, RequestKind
from ..record.exchange import InFlight
from ..record.schema import Counts

type Scope = Literal["once", "run", "always"]
type AppliesTo = Literal["host", "wildcard", "path"]


class Question(TypedDict):
    """A pending approval, which stands for all requests to one destination that no rule covers."""

    id: int
    state: Literal["waiting", "abandoned", "denied"]
    """`abandoned`: the client gave up. Like `denied`, it can be allowed so that a retry passes."""
    host: str
    port: int
    kind: RequestKind
    method: str
    path: str
    """Method and path are those of the first request, redacted."""
    count: int
    newest: int
    """The serial number of the newest request in `count`."""
    asked_at: float
    deadline: float
    """Both in seconds since the epoch."""
    wildcard: str | None
    """The wildcard that may be offered, such as `*.example.test`."""
    cause: list[str]
    """What the sandbox claims is behind the first request, outermost first: short and redacted."""


def destination_of(question: Question) -> str:
    return Request(question["host"], question["port"]).destination


class Answer(TypedDict):
    question: int
    newest: int
    """Copied from the question as it was shown: `once` releases no later request."""
    allow: bool
    scope: Scope
    applies_to: AppliesTo
    by: str
    reference: NotRequired[str]
    destination: NotRequired[str]
    """HOST[:PORT], for a `run` or `always` answer ahead of any question. `question` is ignored."""


class Status(TypedDict):
    questions: list[Question]
    """Oldest first."""
    in_flight: list[InFlight]
    counts: Counts
