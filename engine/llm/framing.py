"""Gathers messages within a run's budget, and extracts the JSON ones from a WebSocket."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .decoder import TooLarge, parse
from .messages import Json

# The largest request that the Messages API takes.
MESSAGE_LIMIT = 32 << 20
# Bytes that all of a run's unfinished messages may hold together.
HELD_LIMIT = 2 * MESSAGE_LIMIT
# Bytes that are decompressed at a time.
PIECE = 256 * 1024


@dataclass(slots=True)
class Budget:
    """Counts the bytes that a run's unfinished messages may still take."""

    left: int = HELD_LIMIT


class BodyFrame(NamedTuple):
    """Holds a stretch of a body. A body's frames, joined, are the body."""

    raw: bytes
    message: Json | None = None
    rewrite: Callable[[bytes, bytes], bytes] = lambda _raw, document: document
    """Takes `raw` and a new message's JSON, and returns the frame that holds that instead."""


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


class Framing(ABC):
    """Splits a body into frames. It holds back only one that is unfinished."""

    def __init__(self, budget: Budget) -> None:
        self._rest = MessageBuffer(budget)

    @abstractmethod
    def feed(self, data: bytes) -> Iterator[BodyFrame]: ...

    def end(self) -> BodyFrame:
        """Returns what is left when the body has ended."""
        return BodyFrame(bytes(self._rest.take()))

    def release(self) -> None:
        self._rest.take()

    def _ending_in(self, data: bytes) -> bytes:
        """Returns the frame that `data` finishes."""
        if not self._rest:
            return data
        self._rest.add(data)
        return bytes(self._rest.take())


class WebSocketDecoder:
    def __init__(self, budget: Budget, *, from_server: bool) -> None:
        from ..util.websocket import FragmentReader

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
