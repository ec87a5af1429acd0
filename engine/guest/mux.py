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

from .channel import Message, decode, encode

# With this much unsent, nothing new is read, so a key press has little to queue behind.
UNSENT_LIMIT = 1 << 18
CONNECTION_READ_SIZE = 1 << 18

# The stream's number, or 0 for a message; the kind of frame; the payload's size.
_HEADER = struct.Struct("!QBI")

type Watchable = int | socket.socket
type Bytes = bytes | bytearray | memoryview
type Handler = Callable[[int], object]

# Bytes that any stream may have on their way, and after which their receiver says that it has room.
WINDOW = 1 << 18
# A stream of bulk data may borrow this much more, which fills a 50 ms path at 80 MB/s, while all
# streams together have borrowed less than the second figure.
MOST_BORROWED, SHARED_WINDOW = 4 << 20, 8 << 20
# Bytes of messages that may be on their way before their source should wait. All that follows them,
# such as a request, waits until the other end has handled them.
MESSAGE_WINDOW = 1 << 16
# One read a turn, so that busy streams take turns.
READ_SIZE = 1 << 18
# A frame of this size is written at once if it can be, and a smaller one with the rest of its turn.
_LARGE_FRAME = 1 << 14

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
        self._buffer = memoryview(bytearray(CONNECTION_READ_SIZE))
        """Is for `read` to read into."""
        self._unsent = bytearray()
        self._header, self._payload = bytearray(), bytearray()
        """What has come of the frame that is arriving. Data is passed on, and not kept here."""
        self._number = self._kind = self._missing = 0
        self._messages_on_their_way = self._messages_handled = 0
        self._shared = _Shared()
        self._selector = selectors.DefaultSelector()
        self._watched: dict[Watchable, int] = {}

    def read(self) -> Bytes:
        """Returns what has arrived, valid until the next call. Raises EOFError at the end."""
        raise NotImplementedError

    def write(self, data: Bytes) -> int:
        """Writes what the connection takes without waiting, and returns how much that was."""
        raise NotImplementedError

    def handle_message(self, message: Message) -> None:
        raise NotImplementedError

    def send_message(self, message: Message) -> None:
        self._frame(0, DATA, encode(message))

    @property
    def has_room_for_messages(self) -> bool:
        return self._messages_on_their_way < MESSAGE_WINDOW

    def add(self, number: int, fd: int, ways: int) -> None:
        self.streams[number] = MuxStream(
            fd, ways, self._shared, lambda kind, data: self._frame(number, kind, data)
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

    def _frame(self, number: int, kind: int, payload: Bytes) -> None:
        if not number and kind == DATA:
            self._messages_on_their_way += len(payload)
        if isinstance(payload, memoryview) and len(payload) >= _LARGE_FRAME and not self._unsent:
            frame = self._shared.with_header(_HEADER.pack(number, kind, len(payload)), len(payload))
            self._unsent += frame[self.write(frame) :]
        else:
            self._unsent += _HEADER.pack(number, kind, len(payload))
            self._unsent += payload

    def _flush(self) -> None:
        while self._unsent and (count := self.write(self._unsent)):
            del self._unsent[:count]

    def _receive(self) -> None:
        data = memoryview(self.read())
        while data:
            if not self._missing:
                wanted = _HEADER.size - len(self._header)
                self._header += data[:wanted]
                if len(self._header) < _HEADER.size:
                    return
                self._number, self._kind, self._missing = _HEADER.unpack(self._header)
                self._header.clear()
                data = data[wanted:]
            piece, data = data[: self._missing], data[self._missing :]
            self._missing -= len(piece)
            self._take(piece)

    def _take(self, piece: Bytes) -> None:
        if not (self._number and self._kind == DATA):
            self._payload += piece
            if self._missing:
                return
            piece, self._payload = self._payload, bytearray()
        if not self._number:
            self._take_message(piece)
        elif self._number in self.streams:
            self.streams[self._number].receive(self._kind, piece)
            self._update_watch(self._number)

    def _take_message(self, payload: Bytes) -> None:
        if self._kind == WINDOW_UPDATE:
            self._messages_on_their_way -= int.from_bytes(payload)
            return
        self.handle_message(decode(bytes(payload)))
        self._messages_handled += len(payload)
        if self._messages_handled >= MESSAGE_WINDOW // 4:
            self._frame(0, WINDOW_UPDATE, self._messages_handled.to_bytes(4))
            self._messages_handled = 0

    def _ready(self, number: int, events: int) -> None:
        if number in self.streams:
            self.streams[number].ready(events)
            self._update_watch(number)

    def _update_watch(self, number: int) -> None:
        stream = self.streams[number]
        self.watch(stream.fd, stream.awaited, lambda events: self._ready(number, events))
        if not stream.ways:
            self.streams.pop(number).close()


class _Shared:
    """Holds what all the streams of an end use: a buffer to read into, and a window to borrow."""

    def __init__(self) -> None:
        self._frame = memoryview(bytearray(_HEADER.size + READ_SIZE))
        self.buffer = self._frame[_HEADER.size :]
        self.window = SHARED_WINDOW

    def with_header(self, header: bytes, size: int) -> memoryview:
        """Returns the first bytes of `buffer` as a frame, without copying them."""
        self._frame[: _HEADER.size] = header
        return self._frame[: _HEADER.size + size]


class MuxStream:
    def __init__(
        self, fd: int, ways: int, shared: _Shared, send: Callable[[int, Bytes], None]
    ) -> None:
        """`ways` is READ or WRITE for a pipe or terminal, and both for a TCP socket."""
        os.set_blocking(fd, False)
        self.fd = fd
        self.ways = ways
        """The directions that are still open. With none left, the stream is to be closed."""
        self._socket = socket.socket(fileno=fd) if ways == READ | WRITE else None
        # Until the other end says that all was sent, any close is a reset, a killed process's too.
        self._on_close(RESET_ON_CLOSE)
        self._shared, self._send = shared, send
        # What a person watches must stop soon after Ctrl-C. `crenel exec` has a Unix socket.
        is_watched = self._socket.family == socket.AF_UNIX if self._socket else os.isatty(fd)
        self._most_borrowed = 0 if is_watched else MOST_BORROWED
        self._on_its_way = self._borrowed = 0
        self._unwritten = bytearray()
        self._written = 0
        self._last: int | None = None
        self._broken = False

    @property
    def awaited(self) -> int:
        return self.ways & ((READ if self._room else 0) | (WRITE if self._unwritten else 0))

    @property
    def _room(self) -> int:
        may_borrow = min(self._most_borrowed, self._borrowed + self._shared.window)
        return WINDOW + may_borrow - self._on_its_way

    def ready(self, events: int) -> None:
        if events & self.awaited & WRITE:
            self._write()
        if events & self.awaited & READ:
            self._read()

    def receive(self, kind: int, payload: Bytes) -> None:
        if kind == WINDOW_UPDATE:
            self._count(-int.from_bytes(payload))
        elif kind == DATA:
            if self.ways & WRITE:
                count = 0 if self._unwritten else self._write_some(payload)
                self._unwritten += payload[count:]
            return
        else:
            if kind != END:
                self.ways &= ~READ
            if kind != STOP_SENDING:
                self._last = kind
        if self.ways & WRITE:
            self._write()

    def close(self) -> None:
        self._count(-self._on_its_way)
        if self._socket:
            self._socket.close()
        else:
            os.close(self.fd)

    def _count(self, more: int) -> None:
        """Adds to the bytes that are on their way, and borrows or gives back window for them."""
        self._on_its_way += more
        borrowed = max(0, self._on_its_way - WINDOW)
        self._shared.window += self._borrowed - borrowed
        self._borrowed = borrowed

    def _read(self) -> None:
        try:
            count = os.readv(self.fd, [self._shared.buffer[: self._room]])
        except BlockingIOError:
            return
        except OSError:  # From a terminal, this is only its end.
            count, self._broken = 0, bool(self._socket)
        if count:
            self._count(count)
            self._send(DATA, self._shared.buffer[:count])
        elif self._broken:
            self._stop(READ | WRITE, RESET)
        else:
            self._stop(READ, END)

    def _write(self) -> None:
        if self._unwritten:
            del self._unwritten[: self._write_some(self._unwritten)]
        if self._last and self.ways & WRITE and not self._unwritten:
            self._finish()

    def _write_some(self, data: Bytes) -> int:
        """Writes without waiting, and returns how much of the data is done with."""
        try:
            count = os.write(self.fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self._broken = True
            self._stop(WRITE, STOP_SENDING)
            return len(data)
        self._written += count
        if self._written >= WINDOW:
            self._send(WINDOW_UPDATE, self._written.to_bytes(4))
            self._written = 0
        return count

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
