"""Multiplexes streams and messages over one connection, in the order in which they were sent."""

import select
import selectors
import socket
import struct
from collections.abc import Callable

from .channel import take_frames
from .message import Message, decode, encode
from .mux_stream import READ, WRITE, MuxStream

# With this much unsent, nothing new is read, so a key press has little to queue behind.
UNSENT_LIMIT = 1 << 18
CONNECTION_READ_SIZE = 1 << 19

# The stream's number, or 0 for a message; the kind of frame; the payload's size.
_HEADER = struct.Struct("!QBI")

type Watchable = int | socket.socket
type Handler = Callable[[int], object]


class Mux:
    """Runs one end of the relay. A subclass supplies `read`, `write` and `handle_message`."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.streams: dict[int, MuxStream] = {}
        self.urgent: dict[Watchable, Callable[[], None]] = {}
        """Sources that are read even while the connection takes nothing."""
        self._incoming, self._outgoing = incoming, outgoing
        self._unread, self._unsent = bytearray(), bytearray()
        self._selector = selectors.DefaultSelector()
        self._watched: dict[Watchable, int] = {}

    def read(self) -> bytes:
        """Returns what has arrived, if anything. Raises EOFError once the connection closes."""
        raise NotImplementedError

    def write(self, data: bytearray) -> int:
        """Writes what the connection takes without waiting, and returns how much that was."""
        raise NotImplementedError

    def handle_message(self, message: Message) -> None:
        raise NotImplementedError

    def send_message(self, message: Message) -> None:
        self._frame(0, 0, encode(message))

    def add(self, number: int, fd: int, ways: int) -> None:
        self.streams[number] = MuxStream(
            fd, ways, lambda kind, data: self._frame(number, kind, data)
        )
        self._update_watch(number)

    def watch(self, source: Watchable, events: int, handler: Handler) -> None:
        """Calls `handler` when the source has one of `events`. With no events, stops watching."""
        if events == self._watched.get(source, 0):
            return
        self.forget(source)
        if events:
            self._watched[source] = events
            self._selector.register(source, events, handler)

    def forget(self, source: Watchable) -> None:
        if self._watched.pop(source, 0):
            self._selector.unregister(source)

    def run_once(self) -> None:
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
                self.handle_message(decode(payload))
            elif number in self.streams:
                self.streams[number].receive(kind, payload)
                self._update_watch(number)

    def _ready(self, number: int, events: int) -> None:
        if number in self.streams:
            self.streams[number].ready(events)
            self._update_watch(number)

    def _update_watch(self, number: int) -> None:
        stream = self.streams[number]
        self.watch(stream.fd, stream.awaited, lambda events: self._ready(number, events))
        if not stream.ways:
            self.streams.pop(number).close()
