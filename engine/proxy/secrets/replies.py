"""Puts the secrets back where a model's reply has their stand-ins.

So a file that the agent writes back keeps its real values. A streamed reply may split a stand-in
over any number of events, and these wait until it is whole, or has turned out to be something else.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import orjson

from ...llm.decoder import parse
from ...llm.framing import MESSAGE_LIMIT
from ...llm.messages import Json
from ...record.redaction.secret_forms import unfinished_from
from .stand_ins import StandIns

# A model signs its thinking, and no tool acts on it.
_KEPT = {"thinking", "signature", "reasoning", "reasoning_content", "encrypted_content"}
# Within a `delta`, these are pieces of a longer text.
_STREAMED = {"delta", "text", "content", "partial_json", "arguments", "input"}
# These hold JSON.
_NESTED = {"partial_json", "arguments"}
_KEEP_ALIVES = ("ping", "keepalive")


@dataclass(eq=False)
class _Event:
    document: Json | None
    write: Callable[[bytes | None], bytes]
    """Frames a new document, or for None gives the event as it came."""
    size: int
    changed: bool = False


class _Text(NamedTuple):
    """A string in an event's document."""

    event: _Event
    holder: Any
    key: str | int
    is_json: bool
    stream: tuple[object, ...] | None
    """Tells the longer texts apart, if it is a piece of one."""

    def read(self) -> bytes:
        return self.holder[self.key].encode()

    def set(self, value: bytes) -> None:
        self.holder[self.key], self.event.changed = value.decode(), True


class EventRestorer:
    """Restores the messages of one reply, or of a WebSocket, and gives them back in order."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        self._waiting: deque[_Event] = deque()
        self._size = 0
        self._unfinished: dict[object, list[_Text]] = {}
        """For each streamed text, its latest pieces, while they end in what may be a stand-in."""

    def feed(self, message: bytes, write: Callable[[bytes | None], bytes]) -> bytes:
        """Takes a message, which need not be JSON. Returns whatever can now go on."""
        event = _Event(document := parse(message) if message else None, write, len(write(None)))
        self._waiting.append(event)
        self._size += event.size
        if self._size > 2 * MESSAGE_LIMIT:
            raise ValueError("too much of its reply waits for the end of a stand-in")
        if document and document.get("type") not in _KEEP_ALIVES:
            texts = [*_texts(event, document, None, in_delta=False)]
            if not any(text.stream for text in texts):
                self._unfinished.clear()
            for text in texts:
                self._restore(text)
        return self._release()

    def end(self) -> bytes:
        self._unfinished.clear()
        return self._release()

    def _restore(self, text: _Text) -> None:
        table = self._stand_ins.in_json if text.is_json else self._stand_ins.in_text
        pieces = [*self._unfinished.pop(text.stream, ()), text]
        whole = restored = b"".join(piece.read() for piece in pieces)
        for stand_in in sorted((each for each in table if each in whole), key=len, reverse=True):
            restored = restored.replace(stand_in, table[stand_in])
        if restored != whole:
            for piece in pieces:
                piece.set(restored if piece is text else b"")
        if text.stream and (open_size := len(restored) - unfinished_from(table, restored)):
            self._unfinished[text.stream] = [text] if open_size <= len(text.read()) else pieces

    def _release(self) -> bytes:
        held = {pieces[0].event for pieces in self._unfinished.values()}
        output: list[bytes] = []
        while self._waiting and self._waiting[0] not in held:
            event = self._waiting.popleft()
            self._size -= event.size
            output.append(event.write(orjson.dumps(event.document) if event.changed else None))
        return b"".join(output)


def _texts(event: _Event, node: object, index: object, *, in_delta: bool) -> Iterator[_Text]:
    """Yields the strings within a part of a document. `index` is that of the enclosing item."""
    members: Iterable[tuple[str | int, object]] = ()
    kind = ""
    if isinstance(node, dict):
        fields = cast(Json, node)
        members, kind = fields.items(), str(fields.get("type"))
        index = str(fields.get("index", fields.get("item_id", index)))
    elif isinstance(node, list):
        members = enumerate(cast(list[object], node))
    for key, value in members:
        within = in_delta or key == "delta"
        if key in _KEPT:
            continue
        if not isinstance(value, str):
            yield from _texts(event, value, index, in_delta=within)
            continue
        is_json = key in _NESTED or (key == "delta" and kind.endswith("arguments.delta"))
        stream = (key, index) if within and key in _STREAMED else None
        yield _Text(event, cast(object, node), key, is_json, stream)


class BodyRestorer:
    """Restores a response's body: one document, or server-sent events of one line each."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._events = EventRestorer(stand_ins)
        self._rest = bytearray()
        self._is_document: bool | None = None

    def feed(self, data: bytes) -> bytes:
        if self._is_document is None and data.strip():
            self._is_document = data.lstrip().startswith(b"{")
        whole = 0 if self._is_document else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        lines: list[bytes] = []
        if whole:
            lines, self._rest = (bytes(self._rest) + data[:whole]).splitlines(True), bytearray()
        self._rest += data[whole:]
        if len(self._rest) > MESSAGE_LIMIT:
            raise ValueError(f"its reply is over {MESSAGE_LIMIT >> 20} MB")
        return b"".join(map(self._line, lines))

    def end(self) -> bytes:
        rest = bytes(self._rest)
        if self._is_document:
            return self._events.feed(rest, lambda new: new or rest) + self._events.end()
        return self._line(rest) + self._events.end()

    def _line(self, line: bytes) -> bytes:
        text = line.rstrip(b"\r\n")
        message = text.removeprefix(b"data:") if text.startswith(b"data:") else b""
        end = line[len(text) :]
        return self._events.feed(message, lambda new: b"data: " + new + end if new else line)
