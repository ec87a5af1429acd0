"""Declares the shapes of a run's files, which `docs/reference/record-format.md` describes."""

from typing import Any, Literal, NotRequired, TypedDict

from ..model.cause import ProcessName

FORMAT = 2

METADATA = "metadata.json"
LOGS = "logs.jsonl"
NETWORK = "network.jsonl"
TRACES = "traces.jsonl"
EVENTS = "events.jsonl"
CONVERSATION = "conversation.jsonl"
DATABASE = "logs.db"
JSONL_FILES = (LOGS, NETWORK, TRACES, EVENTS, CONVERSATION)
# An empty file in a kept run's folder. The seal does not cover it, so it can come and go.
KEEP_MARK = "keep"

BODY_LIMIT = 8192
# What is stored in place of a body that is not text, with the body's size.
BINARY_BODY = "[binary, {} bytes]"
# Bytes of output in one line of the log: room for an agent's JSON event, yet quick to draw.
LINE_LIMIT = 256 * 1024
# Characters that are kept of one text in a message, and of all its texts together.
TEXT_LIMIT = 256 * 1024
MESSAGE_LIMIT = 1024 * 1024
# Parts that are kept of one message.
PART_LIMIT = 500

# What parsing a damaged line raises, or using an entry of the wrong shape.
DAMAGE = (ValueError, KeyError, TypeError, AttributeError)
DAMAGED_LINE = "[a damaged line; see `crenel audit`]"

type Stream = Literal["stdout", "stderr"]
type Level = Literal["trace", "debug", "info", "warn", "error"]
type Source = Literal["cli", "proxy", "backend", "supervisor", "plugin", "mitm"]
type ExitSource = Literal["command", "crenel", "timeout", "blocks"]
type Outcome = Literal["allowed", "approved", "denied", "muted"]
type Role = Literal["system", "user", "assistant", "tool"]
type Purpose = Literal["main", "subagent", "compaction", "background"]

LEVELS: tuple[Level, ...] = ("trace", "debug", "info", "warn", "error")


def streams(format: int) -> tuple[str, ...]:
    """Returns the JSONL files of a record in that format. Format 1 has no conversation."""
    return JSONL_FILES if format >= 2 else (LOGS, NETWORK, TRACES, EVENTS)


class Counts(TypedDict):
    lines: int
    requests: int
    blocked: int


class PodPlacement(TypedDict):
    """Says where in which Kubernetes cluster a sandbox ran."""

    context: str
    server: str
    namespace: str
    name: str
    node: str | None


class Metadata(TypedDict):
    format: int
    id: str
    name: str | None
    state: Literal["running", "exited"]
    pid: int
    command: list[str]
    cwd: str
    backend: str
    image: str | None
    started_at: str
    ended_at: str | None
    duration_ms: int | None
    exit_code: int | None
    exit_source: ExitSource | None
    counts: Counts | None
    record_failure: NotRequired[str]
    """Why the record stops before the run did."""
    conversation: NotRequired[bool]
    """False if `logs.conversation` was off."""
    options: NotRequired[list[list[str]]]
    """Each flag that the run was started with, and its value."""
    resumes: NotRequired[str]
    """The id of the run that this one resumed."""
    copy_id: NotRequired[str]
    """Marks an isolated run, and names its private copy: the id of the run that made that."""
    home_id: NotRequired[str]
    """Names an isolated run's `--fresh-home` in the same way."""
    pod: NotRequired[PodPlacement]
    zones: NotRequired[list[str]]
    """Their names, `main` first. Only in a run that has them does each line say its `zone`."""


class LogLine(TypedDict):
    timestamp: str
    stream: Stream
    zone: NotRequired[str]
    line: str
    screen: NotRequired[Literal[True]]
    """Marks text that was read off the screen, and is not the bytes that were printed."""


class ScreenText(TypedDict):
    """Holds lines of a terminal's screen on their way to the record."""

    lines: list[str]
    picked: list[int]
    """The indexes of the lines to record. The others are there for redaction to see."""


class Event(TypedDict):
    ts: str
    run: str
    level: Level
    source: Source
    category: str
    zone: NotRequired[str]
    event: str
    msg: str
    data: dict[str, Any]


class Span(TypedDict):
    """One timed operation. A long one is written twice: open, with no end, and when it ends."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start: str
    end: str | None
    duration_ms: float | None
    status: Literal["ok", "error"]
    attributes: dict[str, Any]
    zone: NotRequired[str]


class DecisionTrace(TypedDict, total=False):
    """Says why a request was allowed or denied. What does not apply is left out."""

    reason: str
    rule: str
    origin: str
    allow_with: str
    guards: list[str]
    grant: str
    """The grant whose secret the request was sent with."""
    stray_placeholder: str
    """The grants whose placeholders the request held where they are not swapped."""
    carried: str
    """The known secrets that were decided on, such as `STRIPE_KEY from .env (masked)`."""
    scope: str
    by: str
    reference: str
    inferred_tool_call: str
    """Such as `Bash: pip install foo`; with those of an agent within an agent, outermost first."""
    held_ms: float
    upstream_ms: float


class NetworkEntry(TypedDict):
    """One request or raw connection, written when it ends."""

    timestamp: str
    span_id: str
    method: str
    """`TCP` for a raw connection, whose `url` is `tcp://host:port`."""
    url: str
    host: str
    port: int
    protocol: str
    status: int | None
    duration_ms: float
    decision: Outcome
    decision_trace: DecisionTrace
    process: NotRequired[ProcessName]
    """The command that made the connection, where that is known."""
    to_zone: NotRequired[str]
    """The zone of the run that it was meant for."""
    error: str | None
    request_headers: dict[str, str]
    request_body: str
    request_size: int
    request_body_truncated: bool
    response_headers: dict[str, str]
    response_body: str
    response_size: int
    response_body_truncated: bool
    zone: NotRequired[str]


class TextPart(TypedDict):
    """Words. `context` is what the agent itself put into a user's turn."""

    type: Literal["text", "thinking", "context"]
    text: str
    truncated: NotRequired[bool]


class ToolCallPart(TypedDict):
    type: Literal["tool_call"]
    id: str
    name: str
    input: dict[str, Any] | str
    """Text, for a tool that takes no JSON."""
    span_id: NotRequired[str]
    """Its `tool/call` span. A call that was made before the run, and is sent again, has none."""
    truncated: NotRequired[bool]


class ToolResultPart(TypedDict):
    type: Literal["tool_result"]
    id: str
    text: str
    failed: bool
    span_id: NotRequired[str]
    truncated: NotRequired[bool]


class AttachmentPart(TypedDict):
    """Names an image or a document, whose content is not stored."""

    type: Literal["attachment"]
    media_type: str
    size: int


type Part = TextPart | ToolCallPart | ToolResultPart | AttachmentPart


class ConversationMessage(TypedDict):
    """One message of the conversation, stored once however often it is sent."""

    timestamp: str
    thread: int
    """Counts from 1."""
    purpose: Purpose
    role: Role
    call: NotRequired[str]
    """The `model/call` span in which it was first seen."""
    started_by: NotRequired[str]
    """Of a subagent: the span of the tool call that started it, where that is known."""
    parts: list[Part]
    zone: NotRequired[str]


class InFlight(TypedDict):
    """A request that has not ended, as the supervisor or its open span tells of it."""

    span_id: str
    timestamp: str
    method: str
    url: str
    status: int | None
    zone: NotRequired[str]
