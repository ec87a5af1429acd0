"""Extracts the JSON messages from an HTTP body, in whichever way it frames them."""

import re
from collections.abc import Iterator

from ..util.decompress import CODINGS, Decompressor
from .aws_event_stream import AwsEventStream
from .decoder import TooLarge, parse
from .framing import MESSAGE_LIMIT, PIECE, BodyFrame, Budget, Framing
from .messages import Json
from .server_sent_events import ServerSentEvents

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)


class BodyDecoder:
    """Decodes a body that may be compressed. With `many`, bare JSON may hold many objects."""

    def __init__(self, budget: Budget, coding: bytes, *, many: bool = False) -> None:
        self._decompressor = Decompressor(coding) if coding in CODINGS else None
        self._frames = BodySplitter(budget, many=many)

    @property
    def streamed(self) -> bool:
        """Whether the body has turned out to be anything but one document."""
        return self._frames.streamed

    def feed(self, data: bytes) -> Iterator[Json]:
        size = 0
        for piece in self._decompressor.pieces(data, PIECE) if self._decompressor else [data]:
            if (size := size + len(piece)) > MESSAGE_LIMIT:
                raise TooLarge(f"one compressed piece holds over {MESSAGE_LIMIT >> 20} MB")
            for frame in self._frames.feed(piece):
                if frame.message:
                    yield frame.message

    def end(self) -> Json | None:
        """Returns the whole document, or a last event that lacks the end of its line."""
        return self._frames.end().message

    def release(self) -> None:
        self._frames.release()


class BodySplitter:
    """Splits a plain body as its first byte suggests, since not every server labels its stream."""

    def __init__(self, budget: Budget, *, many: bool) -> None:
        self._budget, self._many = budget, many
        self._framing: Framing | None = None
        self.streamed = False

    def feed(self, data: bytes) -> Iterator[BodyFrame]:
        if not self._framing:
            start = len(data) - len(data.lstrip(_BYTE_ORDER_MARK + b" \t\r\n"))
            yield BodyFrame(data[:start])
            if not (data := data[start:]):
                return
            self._framing = self._framing_for(data[:1])(self._budget)
            self.streamed = not isinstance(self._framing, _Document)
        yield from self._framing.feed(data)

    def end(self) -> BodyFrame:
        return self._framing.end() if self._framing else BodyFrame(b"")

    def release(self) -> None:
        if self._framing:
            self._framing.release()

    def _framing_for(self, first: bytes) -> type[Framing]:
        if first in b"{[" and self._many:
            return _JsonObjects
        if first in b"\0\1":  # The top of a length.
            return AwsEventStream
        return _Document if first == b"{" else ServerSentEvents


class _Document(Framing):
    def feed(self, data: bytes) -> Iterator[BodyFrame]:
        self._rest.add(data)
        yield from ()

    def end(self) -> BodyFrame:
        raw = bytes(self._rest.take())
        return BodyFrame(raw, parse(raw))


class _JsonObjects(Framing):
    """Splits off each outermost object: a lone one, one to a line, or those of an array."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._depth = 0
        self._quoted = self._escaped = False

    def feed(self, data: bytes) -> Iterator[BodyFrame]:
        start = at = 0
        while (at := self._next_brace(data, at) + 1) <= len(data):
            if data[at - 1] == ord("{"):
                self._depth += 1
                if self._depth == 1:
                    yield BodyFrame(data[start : (start := at - 1)])
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    raw = self._ending_in(data[start : (start := at)])
                    yield BodyFrame(raw, parse(raw))
        if self._depth:
            self._rest.add(data[start:])
        else:
            yield BodyFrame(data[start:])

    def _next_brace(self, data: bytes, at: int) -> int:
        """Returns where the next brace outside of strings is, or the length if there is none."""
        while at < len(data):
            if self._escaped:
                self._escaped = False
            else:
                skipped = (_IN_STRING if self._quoted else _TO_BRACE).match(data, at)
                at = skipped.end() if skipped else at
                if (mark := data[at : at + 1]) in (b"{", b"}", b""):
                    break
                self._escaped, self._quoted = mark == b"\\", self._quoted != (mark == b'"')
            at += 1
        return at
