"""Carries links and messages over one stream, in the order in which they were sent."""

import json
import select
import selectors
import socket
import struct
from collections.abc import Callable

from .channel import Message
from .mux_stream import READ, WRITE, MuxStream

# With this much unsent, nothing new is read, so a key press has little to queue behind.
UNSENT_LIMIT = 1 << 18
STREAM_READ_SIZE = 1 << 19

# The link's number, or 0 for a message; the link's kind of frame; the payload's size.
_HEADER = struct.Struct("!QBI")

type Source = int | socket.socket
type Handler = Callable[[int], object]


class Mux:
    """An end of the relay supplies `read`, `write` and `obey`."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.links: dict[int, MuxStream] = {}
        self.urgent: dict[Source, Callable[[], None]] = {}
        """Sources that are read even while the stream takes nothing."""
        self._incoming, self._outgoing = incoming, outgoing
        self._unread, self._unsent = bytearray(), bytearray()
        self._selector = selectors.DefaultSelector()
        self._watched: dict[Source, int] = {}

    def read(self) -> bytes:
        """What has arrived, if anything. Raises EOFError once the stream has closed."""
        raise NotImplementedError

    def write(self, data: bytearray) -> int:
        """Returns how much the stream took without waiting."""
        raise NotImplementedError

    def obey(self, message: Message) -> None:
        raise NotImplementedError

    def tell(self, message: Message) -> None:
        self._frame(0, 0, json.dumps(message).encode())

    def add(self, number: int, fd: int, ways: int) -> None:
        self.links[number] = MuxStream(fd, ways, lambda kind, data: self._frame(number, kind, data))
        self._settle(number)

    def watch(self, source: Source, events: int, handler: Handler) -> None:
        """With no events, stops watching."""
        if events == self._watched.get(source, 0):
            return
        self.forget(source)
        if events:
            self._watched[source] = events
            self._selector.register(source, events, handler)

    def forget(self, source: Source) -> None:
        if self._watched.pop(source, 0):
            self._selector.unregister(source)

    def turn(self) -> None:
        """Waits for something to do, and does it."""
        self._flush()
        while len(self._unsent) > UNSENT_LIMIT:
            readable = select.select([self._incoming, *self.urgent], [self._outgoing], [])[0]
            for source in self.urgent.keys() & readable:
                self.urgent[source]()
            self._receive()
            self._flush()
        wanted = {self._outgoing: WRITE if self._unsent else 0}
        wanted[self._incoming] = wanted.get(self._incoming, 0) | READ
        for fd, events in wanted.items():
            self.watch(fd, events, lambda events: events & READ and self._receive())
        for key, events in self._selector.select():
            key.data(events)

    def _frame(self, number: int, kind: int, payload: bytes) -> None:
        self._unsent += _HEADER.pack(number, kind, len(payload))
        self._unsent += payload

    def _flush(self) -> None:
        while self._unsent and (count := self.write(self._unsent)):
            del self._unsent[:count]

    def _receive(self) -> None:
        self._unread += self.read()
        for (number, kind), payload in take_frames(self._unread, _HEADER):
            if not number:
                self.obey(json.loads(payload))
            elif number in self.links:
                self.links[number].receive(kind, payload)
                self._settle(number)

    def _ready(self, number: int, events: int) -> None:
        if number in self.links:
            self.links[number].ready(events)
            self._settle(number)

    def _settle(self, number: int) -> None:
        link = self.links[number]
        self.watch(link.fd, link.awaited, lambda events: self._ready(number, events))
        if not link.ways:
            self.links.pop(number).close()


def take_frames(unread: bytearray, header: struct.Struct) -> list[tuple[list[int], bytes]]:
    """Removes the whole frames, each a header that ends in a size and a payload of that size."""
    frames: list[tuple[list[int], bytes]] = []
    while len(unread) >= header.size:
        *fields, size = header.unpack_from(unread)
        if len(unread) < (end := header.size + size):
            break
        frames.append((fields, bytes(memoryview(unread)[header.size : end])))
        del unread[:end]
    return frames
