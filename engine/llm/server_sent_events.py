"""Splits a stream of server-sent events into frames."""

from collections.abc import Iterator

from .decoder import parse
from .framing import BodyFrame, Budget, Framing, MessageBuffer

_DATA = b"data:"


class ServerSentEvents(Framing):
    """Each line is a frame, but for data of several lines. As in some clients, data of one line
    counts before the blank line after it."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._event = MessageBuffer(budget)
        self._after_return = False

    def feed(self, data: bytes) -> Iterator[BodyFrame]:
        if not data:
            return
        lines = data.splitlines(keepends=True)
        if self._after_return and lines[0] == b"\n":  # The second half of a line's end.
            if self._event:
                self._event.add(lines.pop(0))
            else:
                yield BodyFrame(lines.pop(0))
        self._after_return = data.endswith(b"\r")
        unfinished = b"" if data.endswith((b"\r", b"\n")) else lines.pop()
        if lines:
            lines[0] = self._ending_in(lines[0])
        self._rest.add(unfinished)
        yield from filter(None, map(self._line, lines))

    def end(self) -> BodyFrame:
        return _event(bytes(self._event.take() + self._rest.take()))

    def release(self) -> None:
        super().release()
        self._event.take()

    def _line(self, line: bytes) -> BodyFrame | None:
        if not self._event:
            if not line.startswith(_DATA):
                return BodyFrame(line)
            if (message := parse(line[len(_DATA) :])) is not None:
                return BodyFrame(line, message, _rewrite)
        self._event.add(line)
        return _event(bytes(self._event.take())) if line[0] in b"\r\n" else None


def _event(raw: bytes) -> BodyFrame:
    data = [line[len(_DATA) :] for line in raw.splitlines() if line.startswith(_DATA)]
    return BodyFrame(raw, parse(b"\n".join(data)), _rewrite)


def _rewrite(raw: bytes, document: bytes) -> bytes:
    first, *rest = raw.splitlines(keepends=True)
    others = [line for line in rest if not line.startswith(_DATA)]
    return b"".join([b"data: ", document, first[len(first.rstrip(b"\r\n")) :], *others])
