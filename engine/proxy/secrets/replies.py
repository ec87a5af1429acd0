"""Puts the secrets back where a model's reply has their stand-ins.

So a file that the agent writes back keeps its real values. A streamed reply may split a stand-in
over any number of events, and these wait until it is whole, or has turned out to be something else.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import orjson

from ...llm.bodies import BodySplitter
from ...llm.decoder import parse
from ...llm.framing import MESSAGE_LIMIT, BodyFrame, Budget
from ...llm.messages import Json
from ...record.redaction.secret_forms import unfinished_from
from .stand_ins import StandIns

# A model signs its thinking, and no tool acts on it.
_KEPT = {
    *("thinking", "reasoning", "reasoning_content", "reasoningContent"),
    *("signature", "thoughtSignature", "encrypted_content"),
}
# Where one of these is an object, it is a tool's input, and the names within mean nothing.
_INPUTS = {"input", "args", "arguments"}
# Within a `delta`, these are pieces of a longer text.
_STREAMED = {"delta", "text", "content", "partial_json", "arguments", "input"}
# So are these, by the end of their paths, in Gemini's and Ollama's streams, which have no `delta`.
_STREAMED_BARE = {
    *(("parts", "text"), ("partialArgs", "stringValue")),
    *(("message", "content"), ("response",)),
}
_ITEM_NAMES = ("index", "item_id", "contentBlockIndex", "jsonPath")
# These hold JSON.
_NESTED = {"partial_json", "arguments"}
_CONTAINERS = (dict, list)
_KEEP_ALIVES = ("ping", "keepalive")

type _Path = tuple[str, ...]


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
        return self.add(parse(message) if message else None, write)

    def add(self, document: Json | None, write: Callable[[bytes | None], bytes]) -> bytes:
        """Is like `feed`, for a message that has been parsed."""
        if not (document or self._waiting):  # As two of the three lines of an event are.
            return write(None)
        event = _Event(document, write, len(write(None)))
        self._waiting.append(event)
        self._size += event.size
        if self._size > 2 * MESSAGE_LIMIT:
            raise ValueError("too much of its reply waits for the end of a placeholder")
        if document and document.get("type") not in _KEEP_ALIVES:
            texts = [*_texts(event, document, (), None)]
            if not any(text.stream for text in texts):
                self._unfinished.clear()
            for text in texts:
                if text.holder[text.key]:
                    self._restore(text)
        return self._release()

    def end(self) -> bytes:
        self._unfinished.clear()
        return self._release()

    def _restore(self, text: _Text) -> None:
        table = self._stand_ins.in_json if text.is_json else self._stand_ins.in_text
        pieces = [*self._unfinished.pop(text.stream, ()), text]
        whole = restored = b"".join(map(_Text.read, pieces))
        for stand_in in sorted(filter(whole.__contains__, table), key=len, reverse=True):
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


def _texts(event: _Event, node: object, path: _Path, item: object) -> Iterator[_Text]:
    """Yields the strings within a part of a document, which lies under the members in `path`.

    `item` tells the enclosing block, call or argument from the others of its reply.
    """
    members: Iterable[tuple[str | int, object]] = ()
    kind, in_input = "", not _INPUTS.isdisjoint(path)
    if isinstance(node, dict):
        fields = cast(Json, node)
        if not in_input and fields.get("thought") is True:
            return
        members, kind = fields.items(), str(fields.get("type"))
        item = next((str(fields[name]) for name in _ITEM_NAMES if name in fields), item)
    elif isinstance(node, list):
        members = enumerate(cast("list[object]", node))
    for key, value in members:
        place = (*path, key) if isinstance(key, str) else path
        if key in _KEPT and not in_input:
            continue
        if not isinstance(value, str):
            if isinstance(value, _CONTAINERS):
                yield from _texts(event, cast(object, value), place, item)
        elif in_input:
            yield _Text(event, cast(object, node), key, False, None)
        else:
            is_json = key in _NESTED or place[-2:] == ("toolUse", "input")
            is_json |= key == "delta" and kind.endswith("arguments.delta")
            is_piece = key in _STREAMED if "delta" in place else place[-2:] in _STREAMED_BARE
            stream = (key, item) if is_piece else None
            yield _Text(event, cast(object, node), key, is_json, stream)


class BodyRestorer:
    """Restores a response's body, in whichever way it frames its messages."""

    def __init__(self, stand_ins: StandIns) -> None:
        self._events = EventRestorer(stand_ins)
        self._frames = BodySplitter(Budget(), many=True)

    def feed(self, data: bytes) -> bytes:
        return b"".join(map(self._restored, self._frames.feed(data)))

    def end(self) -> bytes:
        return self._restored(self._frames.end()) + self._events.end()

    def _restored(self, frame: BodyFrame) -> bytes:
        raw, message, rewrite = frame
        return self._events.add(message, lambda new: rewrite(raw, new) if new else raw)
