"""Extracts the JSON messages from an HTTP body, or from one direction of a WebSocket."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..util.decompress import CODINGS, Decompressor
from ..util.websocket import FragmentReader
from .decoder import TooLarge, parse
from .messages import Json

# The largest request that the Messages API takes.
MESSAGE_LIMIT = 32 << 20
# Bytes that all of a run's unfinished messages may hold together.
HELD_LIMIT = 2 * MESSAGE_LIMIT
# Bytes that are decompressed at a time.
PIECE = 256 * 1024

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@dataclass(slots=True)
class Budget:
    """Counts the bytes that a run's unfinished messages may still take."""

    left: int = HELD_LIMIT


class MessageBuffer:
    """Gathers bytes within a shared budget. Call `take` before dropping one, to refund them."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data)

    def add(self, data: bytes) -> None:
        if len(self._data) + len(data) > MESSAGE_LIMIT:
            raise TooLarge(f"a message is over {MESSAGE_LIMIT >> 20} MB")
        if len(data) > self._budget.left:
            raise TooLarge(f"the unfinished messages are over {HELD_LIMIT >> 20} MB together")
        self._budget.left -= len(data)
        self._data += data

    def take(self) -> bytearray:
        data, self._data = self._data, bytearray()
        self._budget.left += len(data)
        return data


class BodyDecoder:
    """Decodes one document or server-sent events, told apart by the first byte: not every server
    labels its stream."""

    def __init__(self, budget: Budget, coding: bytes) -> None:
        self.streamed: bool | None = None
        self._decompressor = Decompressor(coding) if coding in CODINGS else None
        self._rest = MessageBuffer(budget)
        self._event = MessageBuffer(budget)
        self._after_return = False

    def feed(self, data: bytes) -> Iterator[Json]:
        size = 0
        for piece in self._decompressor.pieces(data, PIECE) if self._decompressor else [data]:
            if (size := size + len(piece)) > MESSAGE_LIMIT:
                raise TooLarge(f"one compressed piece holds over {MESSAGE_LIMIT >> 20} MB")
            yield from self._plain(piece)

    def end(self) -> Json | None:
        """Returns the whole document, or a last event that lacks the end of its line."""
        rest = self._rest.take()
        return self._line(bytes(rest)) if self.streamed else parse(rest)

    def release(self) -> None:
        self._rest.take()
        self._event.take()

    def _plain(self, data: bytes) -> Iterator[Json]:
        if self.streamed is None and (data := data.lstrip(_BYTE_ORDER_MARK + b" \t\r\n")):
            self.streamed = not data.startswith(b"{")
        if not self.streamed:
            self._rest.add(data)
        elif data:
            yield from filter(None, map(self._line, self._lines(data)))

    def _lines(self, data: bytes) -> list[bytes]:
        """Returns the lines that `data` completes. Each ends in CR, LF or both, perhaps split."""
        lines = (data.removeprefix(b"\n") if self._after_return else data).splitlines()
        self._after_return = data.endswith(b"\r")
        unfinished = b"" if data.endswith((b"\r", b"\n")) else lines.pop()
        if lines and self._rest:
            self._rest.add(lines[0])
            lines[0] = bytes(self._rest.take())
        self._rest.add(unfinished)
        return lines

    def _line(self, line: bytes) -> Json | None:
        """Returns the event that this line completes. As in some clients, an event of one line
        counts before the blank line after it."""
        if line.startswith(b"data:"):
            if not self._event and (message := parse(line[5:])) is not None:
                return message
            self._event.add(line[5:] + b"\n")
        elif not line and self._event:
            return parse(self._event.take())
        return None


class WebSocketDecoder:
    def __init__(self, budget: Budget, *, from_server: bool) -> None:
        self._reader = FragmentReader(MESSAGE_LIMIT, from_server=from_server)
        self._message = MessageBuffer(budget)

    def feed(self, data: bytes) -> Iterator[Json]:
        for fragment in self._reader.feed(data):
            if not fragment.opcode.iscontrol():
                self._message.add(fragment.payload)
                if fragment.is_last and (message := parse(self._message.take())):
                    yield message

    def release(self) -> None:
        self._message.take()
