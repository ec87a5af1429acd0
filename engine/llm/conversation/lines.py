"""Writes the conversation's lines, a few at a time, so that a long history delays no traffic."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from itertools import batched, groupby

from ...record import schema
from ...record.writer import Recorder
from ...util.clock import timestamp
from ...util.recent import RecentSet
from ..messages import Context, DecodedPart, DecodedToolCall, Media, Text, Thinking, ToolResult
from ..tool_calls import TrackedToolCall, excerpt
from .prompts import KeyedPart
from .purposes import ASIDES
from .repeats import Repeats, as_before
from .threads import ConversationThread

# Seconds of writing before the loop gets its turn.
SLICE = 0.001
# Characters that may wait. Past this, they are written at once.
BACKLOG_LIMIT = 16 << 20
# Hashes of parts that are remembered.
PARTS_KEPT = 50_000
# A typed text that is sent anew is stored anew, unless it has more characters than this.
LONGEST_REPEAT = 2000
# What a line costs while it waits, in characters.
_LINE_COST = 500


@dataclass(frozen=True, slots=True)
class LineSource:
    """Names the call in which messages were first seen."""

    thread: ConversationThread
    call: str
    at: float


class ConversationLines:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._stored = RecentSet[int](PARTS_KEPT)
        self._repeats = Repeats()
        self._backlog: deque[tuple[schema.ConversationMessage, int]] = deque()
        self._size = 0

    def has(self, each: KeyedPart) -> bool:
        """Returns whether a part is in the record, in any thread."""
        is_call = isinstance(each.part, DecodedToolCall)
        return any(key in self._stored for key in (each.keys if is_call else [each.key]))

    def has_exactly(self, each: KeyedPart) -> bool:
        """Returns whether a part is in the record with the same id too."""
        return hash(each.keys) in self._stored

    def note(self, each: KeyedPart) -> None:
        for key in (*each.keys, hash(each.keys)):
            self._stored.add(key)

    def is_new_in(self, thread: ConversationThread, text: str) -> bool:
        """Notes a text, and returns whether threads with that purpose have not had it."""
        return self._stored.add(hash((thread.purpose, text)))

    def typed(self, thread: ConversationThread, text: str) -> schema.Part:
        if len(text) > LONGEST_REPEAT and not self.is_new_in(thread, text):
            text = f"{self._recorder.redactor.head(text, 200)}\n{as_before(len(text) - 200)}"
        return {"type": "text", "text": text}

    def add(self, source: LineSource, parts: list[tuple[schema.Role, schema.Part]]) -> None:
        """Queues one line for each run of parts with the same role."""
        if not self._recorder.keeps_conversation:
            return
        thread = source.thread
        for _, run in groupby(parts, lambda each: each[0]):
            for batch in batched(run, schema.PART_LIMIT):
                line: schema.ConversationMessage = {
                    "timestamp": timestamp(source.at),
                    "thread": thread.number,
                    "purpose": thread.purpose,
                    "role": batch[0][0],
                    "call": source.call,
                    "parts": [part for _, part in batch],
                }
                if thread.started_by:
                    line["started_by"] = thread.started_by
                self._queue(line)

    def flush(self) -> None:
        while self._backlog:
            self._write_next()

    def _queue(self, line: schema.ConversationMessage) -> None:
        if not self._backlog:
            asyncio.get_running_loop().call_soon(self._write_slice)
        size = _LINE_COST + sum(
            len(str(part.get("text") or part.get("input"))) for part in line["parts"]
        )
        self._backlog.append((line, size))
        self._size += size
        while self._size > BACKLOG_LIMIT:
            self._write_next()

    def _write_slice(self) -> None:
        deadline = time.monotonic() + SLICE
        try:
            while self._backlog and time.monotonic() < deadline:
                self._write_next()
        finally:
            if self._backlog:
                asyncio.get_running_loop().call_soon(self._write_slice)

    def _write_next(self) -> None:
        line, size = self._backlog.popleft()
        self._size -= size
        self._recorder.redactor.known.refresh()
        shortened = (self._shortened(part, line) for part in line["parts"])
        if parts := [part for part in shortened if part]:
            self._recorder.message({**line, "parts": parts})

    def _shortened(self, part: schema.Part, line: schema.ConversationMessage) -> schema.Part | None:
        """Leaves known lines out of what the agent wrote itself. All else is kept whole."""
        redactor = self._recorder.redactor
        if part["type"] == "tool_call" and "span_id" not in part:
            input = excerpt(part["input"], redactor, schema.TEXT_LIMIT)
            part = {"type": "context", "text": f"{part['name']}: {input}"}
        is_system = line["role"] == "system"
        is_own = is_system or (line["role"] == "user" and line["purpose"] in ASIDES)
        if not (part["type"] == "context" or (part["type"] == "text" and is_own)):
            return part
        text = redactor.head(part["text"], schema.TEXT_LIMIT)
        if not (text := self._repeats.shorten(text, line["purpose"], ignore_stamps=is_system)):
            return None
        short: schema.TextPart = {"type": part["type"], "text": text}
        if len(part["text"]) > schema.TEXT_LIMIT:
            short["truncated"] = True
        return short


def stored(part: DecodedPart, call: TrackedToolCall | None = None) -> schema.Part:
    """Returns a part in the record's form. `call` gives a tool's part its id and span."""
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Thinking(text):
            return {"type": "thinking", "text": text}
        case Context(text):
            return {"type": "context", "text": text}
        case Media(media_type, size):
            return {"type": "attachment", "media_type": media_type, "size": size}
        case DecodedToolCall():
            tool: schema.ToolCallPart | schema.ToolResultPart
            tool = {"type": "tool_call", "id": part.id, "name": part.name, "input": part.input}
        case ToolResult():
            text, failed = part.text, part.failed
            tool = {"type": "tool_result", "id": part.id, "text": text, "failed": failed}
    if call:
        tool["id"], tool["span_id"] = call.id, call.span.id
    return tool


def as_context(part: DecodedPart) -> schema.Part:
    """Returns a part that was not said in this run, but that the model is given. A tool call only
    becomes text as it is written, once its input has been redacted."""
    if isinstance(part, DecodedToolCall):
        return stored(part)
    return stored(Context(f"[{part.media_type}]" if isinstance(part, Media) else part.text))
