"""Declares what clients ask of a live run's supervisor, and what it tells them."""

from collections.abc import Iterator
from typing import Any, Literal, NotRequired, TypedDict

from ..guest import frames
from ..guest.channel import Message
from ..guest.frames import pack as pack
from ..policy.rules import Request, RequestKind
from ..policy.topic import Scope as Scope
from ..record.schema import Counts, InFlight, Stream
from .activity import ActivityRecord
from .summary import ExitReport, Spending, ZoneStatus

type AppliesTo = Literal["host", "wildcard", "path"]


class BodySize(TypedDict):
    bytes: int
    exact: bool
    """False while a body of unannounced length is still arriving."""


class Preview(TypedDict):
    """What a request would send. All of its text is redacted and safe to print."""

    method: str
    url: str
    protocol: str
    headers: dict[str, str]
    body: list[str]
    """The lines of the body's start, or of a held WebSocket message's, laid out for reading."""
    cut: bool
    size: BodySize


class NamedSecret(TypedDict):
    name: str
    source: str


class Question(TypedDict):
    """A pending approval, which stands for the requests to one destination that are held for one
    reason: no rule covers them, a `net ask` rule does, or they have the same topic."""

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
    span_ids: list[str]
    """Those of the first few requests, for `GetPreviews`."""
    size: NotRequired[BodySize]
    """That of the first request's body, if it has one."""
    ask_rule: NotRequired[str]
    """The `net ask` rule that holds the request."""
    topic: NotRequired[str]
    """The kind of a question that is not about its destination. The next three come with it."""
    reason: NotRequired[str]
    """Completes "the request ..."."""
    verb: NotRequired[str]
    scopes: NotRequired[list[Scope]]
    secrets: NotRequired[list[NamedSecret]]
    """The known secrets that the question is about. The next two fields come with it."""
    place: NotRequired[str]
    can_mask: NotRequired[bool]
    tool: NotRequired[str]
    arguments: NotRequired[str]
    """Those of an MCP tool call, as redacted JSON that ends in an ellipsis if it is cut."""
    zone: NotRequired[str]
    """Here and below, it is there only in a run that has zones."""


def destination_of(question: Question) -> str:
    return Request(question["host"], question["port"]).destination


def kind_of(question: Question) -> str:
    """Returns what a question is about: `host`, `ask` for a `net ask` rule, or its topic."""
    plain = "secret" if "secrets" in question else "ask" if "ask_rule" in question else "host"
    return question.get("topic", plain)


class Answer(TypedDict):
    question: int
    newest: int
    """Copied from the question as it was shown: `once` releases no later request."""
    allow: bool
    scope: Scope
    applies_to: AppliesTo
    by: str
    mask: NotRequired[bool]
    """With `allow`, overwrites the question's secrets and sends the rest of the request."""
    reference: NotRequired[str]
    destination: NotRequired[str]
    """HOST[:PORT], for a `run` or `always` answer ahead of any question. `question` is ignored."""
    zone: NotRequired[str]
    """The zone of that destination, by default `main`. A question knows its own."""


class SandboxPort(TypedDict):
    """A port of the sandbox that listens or is published."""

    port: int
    host_port: int | None
    listening: bool
    command: str
    """The one that listens, if that is known: short, redacted and safe to show."""
    zone: NotRequired[str]


class Status(TypedDict):
    questions: list[Question]
    """Oldest first."""
    in_flight: list[InFlight]
    counts: Counts
    spending: NotRequired[Spending]
    """It is absent until the proxy has been loaded."""
    ports: NotRequired[list[SandboxPort]]
    """In their order. It is absent while there are none."""
    activity: NotRequired[ActivityRecord]
    """The supervisors of earlier releases send none."""
    zones: NotRequired[list[ZoneStatus]]
    """Those besides `main`."""


class LiveScreen(TypedDict):
    """What the command's terminal shows, redacted."""

    rows: list[str]
    """Their only control sequences are SGR, and each row starts unstyled. There are no rows while
    the command prints plain lines, which the log has."""
    columns: int
    cursor: list[int] | None
    """Its column and row, unless it is hidden."""


# A client sends one of these, or init's `SendSignal`, `Resize` or `PollReader`.


class GetStatus(Message): ...


class WatchStatus(Message):
    """Asks for a reply now, and another after each change."""


class WatchScreen(Message):
    """Asks for a `LiveScreen` now, and for another after each change."""


class GetPreviews(Message):
    span_ids: list[str]


class GiveAnswer(Message):
    answer: Answer


class UndoAnswer(Message): ...


class StopRun(Message): ...


class KillSlowZones(Message):
    """Kills the zones that `ZoneSlowToStop` has named."""


class GetWorkSince(Message):
    moment: float


class GetUserWorkSince(GetWorkSince):
    """Asks the same of what the user has started with `crenel exec`."""


class Exec(Message):
    """Says that after the reply, the connection carries the frames of a `crenel exec`."""

    zone: str | None = None


class Publish(Message):
    port: int
    host_port: int | None
    """With None, the host's port of the same number is taken, or else any that is free."""
    zone: str | None = None


class CloseOutput(Message):
    stream: Stream


class Attach(Message):
    """Asks for the command's output, which then follows in frames."""

    person: bool
    """Whether someone is at this client who can answer a pending approval."""


class SendInput(Message):
    """Says that the rest of the connection is input for the command."""

    keys: bool
    """Whether it is for the terminal, and not for stdin."""
    then_close: bool


class Reply(Message):
    result: Any


# An attached client gets frames: output, these messages, and init's `LineMode`, `Reading` and
# `Stopped`.


class Attached(Message):
    """Comes first."""

    terminal: Stream | None
    """The stream that is the command's terminal."""


class CaughtUp(Message):
    """Says that the output before it was written before the client came."""


class ApprovalWaiting(Message):
    question: Question


class RequestsWaiting(Message):
    """Comes after `CaughtUp`, and whenever the pending approvals change."""

    destinations: list[str]
    """Oldest first."""


class ZoneSlowToStop(Message):
    """Says that the command has ended, and the run waits for this zone."""

    zone: str


class LastTransferSlow(Message):
    """Says that the command has ended, and its last changes are still on their way back."""

    seconds: int


class RunEnded(Message):
    """Comes last."""

    report: ExitReport


def pack_output(stream: Stream, data: bytes) -> bytes:
    return frames.pack_data(frames.STDOUT if stream == "stdout" else frames.STDERR, data)


def unpack(received: bytearray) -> Iterator[Message | tuple[Stream, bytes]]:
    """Takes each whole frame out of `received`."""
    for frame in frames.unpack(received):
        if isinstance(frame, Message):
            yield frame
        else:
            yield "stdout" if frame[0] == frames.STDOUT else "stderr", frame[1]


# The command that starts a run has a channel of its own, for these and `StartProgress` or `Failed`.


class SandboxReady(Message):
    backend: str
    image: str | None
    notes: list[str]
    """Lines for the banner."""
    zones: list[ZoneStatus]


class StartCommand(Message):
    detached: bool


class AbandonStart(Message):
    """Says that a signal has ended the command that asked for the run."""

    signal: int


class Running(Message): ...


class Detach(Message): ...
