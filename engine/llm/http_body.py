"""Extracts the JSON messages from an HTTP body: one whole document, or server-sent events."""

from collections.abc import Iterator

from ..util.decompress import CODINGS, Decompressor
from .buffer import MESSAGE_LIMIT, Budget, Json, MessageBuffer, TooLarge, parse

# Bytes that are decompressed at a time.
PIECE = 256 * 1024

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class BodyDecoder:
    """Decodes a document or an event stream, told apart by the first byte: not every server labels
    its stream."""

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
