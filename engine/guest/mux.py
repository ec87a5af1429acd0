"""Multiplexes streams and messages over one connection, in the order in which they were sent.

Both ends of the relay use this. An end sends only as many bytes as the other has room for, so the
connection itself never has to wait for a reader, and a stream that stalls holds up no other.
"""

import os
import select
import selectors
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from .channel import Message, decode, encode, take_frames

# With this much unsent, nothing new is read, so a key press has little to queue behind.
UNSENT_LIMIT = 1 << 18
CONNECTION_READ_SIZE = 1 << 19

# The stream's number, or 0 for a message; the kind of frame; the payload's size.
_HEADER = struct.Struct("!QBI")

type Watchable = int | socket.socket
type Handler = Callable[[int], object]

# Unwritten bytes that an end may hold for one stream. Enough to fill a 10 ms path at 25 MB/s.
WINDOW = 1 << 18
# One read a turn, so that busy streams take turns.
READ_SIZE = 1 << 16

# Bytes; room for more; no more will be sent; no more can be written; the connection broke.
DATA, WINDOW_UPDATE, END, STOP_SENDING, RESET = range(5)
READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
RESET_ON_CLOSE, _FLUSH_ON_CLOSE = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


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


class MuxStream:
    def __init__(self, fd: int, ways: int, send: Callable[[int, bytes], None]) -> None:
        """`ways` is READ or WRITE for a pipe or terminal, and both for a TCP socket."""
        os.set_blocking(fd, False)
        self.fd = fd
        self.ways = ways
        """The directions that are still open. With none left, the stream is to be closed."""
        self._socket = socket.socket(fileno=fd) if ways == READ | WRITE else None
        # Until the other end says that all was sent, any close is a reset, a killed process's too.
        self._on_close(RESET_ON_CLOSE)
        self._send = send
        self._window = WINDOW
        self._unwritten = bytearray()
        self._written = 0
        self._last: int | None = None
        self._broken = False

    @property
    def awaited(self) -> int:
        return self.ways & ((READ if self._window else 0) | (WRITE if self._unwritten else 0))

    def ready(self, events: int) -> None:
        if events & self.awaited & WRITE:
            self._write()
        if events & self.awaited & READ:
            self._read()

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == WINDOW_UPDATE:
            self._window += int.from_bytes(payload)
        elif kind == DATA:
            self._unwritten += payload if self.ways & WRITE else b""
        else:
            if kind != END:
                self.ways &= ~READ
            if kind != STOP_SENDING:
                self._last = kind
        if self.ways & WRITE:
            self._write()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        else:
            os.close(self.fd)

    def _read(self) -> None:
        try:
            if data := os.read(self.fd, min(self._window, READ_SIZE)):
                self._window -= len(data)
                return self._send(DATA, data)
        except BlockingIOError:
            return None
        except OSError:  # From a terminal, this is only its end.
            self._broken = bool(self._socket)
        return self._stop(READ | WRITE, RESET) if self._broken else self._stop(READ, END)

    def _write(self) -> None:
        try:
            count = os.write(self.fd, self._unwritten) if self._unwritten else 0
        except BlockingIOError:
            return
        except OSError:
            self._unwritten.clear()
            self._broken = True
            self._stop(WRITE, STOP_SENDING)
            return
        del self._unwritten[:count]
        self._written += count
        if self._written >= READ_SIZE:
            self._send(WINDOW_UPDATE, self._written.to_bytes(4))
            self._written = 0
        if self._last and not self._unwritten:
            self._finish()

    def _finish(self) -> None:
        self.ways &= ~WRITE
        if self._socket and self._last == END:
            self._on_close(_FLUSH_ON_CLOSE)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def _on_close(self, linger: bytes) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)

    def _stop(self, ways: int, kind: int) -> None:
        self.ways &= ~ways
        self._send(kind, b"")
