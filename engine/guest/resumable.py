"""Carries sockets over a connection that may break and be replaced, and loses or repeats nothing.

Both ends run this, each with the same number of sockets. An end keeps every frame until the other
has delivered it. On a new connection each says how many frames it has of each socket, and the other
goes on from there. A socket that nobody reads stalls only itself.
"""

import select
import socket
import struct
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from .channel import take_frames
from .pipes import pause_if_behind

# Bytes of one socket that may be on their way. Enough to fill a 50 ms path at 80 MB/s.
WINDOW = 1 << 22
FRAME_SIZE = 1 << 18
# Seconds for which an end pauses within a large frame. An exec carries half of one meanwhile.
BULK_PAUSE = 0.001
# Seconds between heartbeats. Load balancers cut a connection that is idle for 30 or more.
HEARTBEAT = 5
# A connection that brings nothing for this many heartbeats counts as broken.
MISSED_HEARTBEATS = 4
# A new one gets this many, since on a busy node an exec is slow to start, and another only slower.
_HEARTBEATS_TO_ANSWER = 12

# The kind of frame; the socket's index; the payload's size.
_HEADER = struct.Struct("!BBI")
# Bytes, or with none the socket's end; how many frames were delivered; how many have arrived.
_DATA, _DELIVERED, _RESUME = range(3)
_COUNT_SIZE = 8
# What a frame takes of the window besides its payload, so that tiny ones cannot fill the memory.
_FRAME_COST = 256


def heartbeat_within(patience: float) -> float:
    """Returns the seconds between heartbeats for ends that give up after so long a silence."""
    return min(HEARTBEAT, patience / (2 * MISSED_HEARTBEATS))


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Returns a pair of sockets that hold enough for whole frames to be read from them."""
    pair = socket.socketpair()
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, FRAME_SIZE)
    return pair


class StreamViolation(Exception):
    """The other end has sent what no correct one would, so a new connection cannot help."""


class StreamConnection:
    """Is one of the connections that carry a stream. No method waits for the other end."""

    incoming: int
    outgoing: int
    """The descriptors to poll."""

    def read(self) -> bytes:
        """Returns what has arrived, if anything. Raises OSError once the connection has ended."""
        raise NotImplementedError

    def send(self, data: bytes) -> None:
        """Queues data for `flush`."""
        raise NotImplementedError

    def flush(self) -> bool:
        """Writes what it can of the queue, and returns whether that was all."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class ResumableStream:
    def __init__(self, sockets: Sequence[socket.socket], heartbeat: float = HEARTBEAT) -> None:
        self._carried = [_CarriedSocket(index, each) for index, each in enumerate(sockets)]
        self._heartbeat = heartbeat
        self._connection: StreamConnection | None = None
        self._unread = bytearray()
        self._beat_at = self._alive_at = 0.0
        self.heard_at = time.monotonic()
        """When the other end was last heard, or else when this one began."""

    @property
    def is_resumed(self) -> bool:
        """Says whether the other end has answered on the present connection."""
        return all(each.is_resumed for each in self._carried)

    @property
    def has_undelivered(self) -> bool:
        return any(each.undelivered for each in self._carried)

    @property
    def has_sent_all(self) -> bool:
        """Says whether every local socket has been read to its end."""
        return all(each.has_ended for each in self._carried)

    def attach(self, connection: StreamConnection) -> None:
        """Goes on over this connection, and closes any earlier one unread."""
        self.detach()
        self._connection = connection
        self._beat_at = self._alive_at = time.monotonic()
        connection.send(b"".join(each.resumption() for each in self._carried))

    def detach(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._unread.clear()
        for each in self._carried:
            each.is_resumed = False

    def run_once(self, timeout: float, wake: int | None = None) -> bool:
        """Waits for something to do, and does it. Returns whether `wake` is readable.

        Raises OSError when the connection breaks. The stream then needs a new one.
        """
        try:
            return self._run_once(timeout, wake)
        except OSError:
            self.detach()
            raise

    def _run_once(self, timeout: float, wake: int | None) -> bool:
        wanted = {} if wake is None else {wake: select.POLLIN}
        is_flushed = False
        if connection := self._connection:
            is_flushed = self._send(connection)
            wanted[connection.outgoing] = 0 if is_flushed else select.POLLOUT
            wanted[connection.incoming] = wanted.get(connection.incoming, 0) | select.POLLIN
            timeout = min(timeout, self._beat_at - time.monotonic())
        wanted |= {each.fd: each.awaited(may_read=is_flushed) for each in self._carried}
        ready = _poll(wanted, timeout)
        if connection:
            self._receive(connection, connection.incoming in ready)
        for each in self._carried:
            each.deliver()
            if each.fd in ready and wanted[each.fd] & select.POLLIN:
                each.read()
        return wake in ready

    def _send(self, connection: StreamConnection) -> bool:
        """Sends until all is sent or the connection is full, and returns whether all is sent."""
        if is_due := (now := time.monotonic()) >= self._beat_at:
            self._beat_at = now + self._heartbeat
        for each in self._carried:
            if is_due or each.unreported >= WINDOW // 8:
                connection.send(each.report())
        while connection.flush():
            frames = [each.unsent.popleft() for each in self._carried if each.has_to_send]
            if not frames:
                return True
            connection.send(b"".join(frames))
        return False

    def _receive(self, connection: StreamConnection, is_readable: bool) -> None:
        if not (is_readable and (data := connection.read())):
            beats = MISSED_HEARTBEATS if self.is_resumed else _HEARTBEATS_TO_ANSWER
            if time.monotonic() - self._alive_at > (limit := self._heartbeat * beats):
                raise TimeoutError(f"nothing came for {limit:g} s")
            return
        self.heard_at = self._alive_at = time.monotonic()
        self._unread += data
        for (kind, index), payload in take_frames(self._unread, _HEADER):
            if index >= len(self._carried):
                raise StreamViolation("a frame is for an unknown socket")
            self._carried[index].receive(kind, payload)
        if len(self._unread) > _HEADER.size + FRAME_SIZE:
            raise StreamViolation("a frame is too long")
        if len(self._unread) >= _HEADER.size:
            missing = _HEADER.unpack_from(self._unread)[-1] - len(self._unread)
            pause_if_behind(len(data), missing, BULK_PAUSE)


class _CarriedSocket:
    """Holds what was read from one socket, and what is to be written to it."""

    def __init__(self, index: int, local: socket.socket) -> None:
        local.setblocking(False)
        self._index, self._socket, self.fd = index, local, local.fileno()
        self.is_resumed = False

        self.has_ended = False
        self._kept: deque[bytes] = deque()
        """The frames that the other end has yet to deliver. `unsent` is the last of them."""
        self.unsent: deque[bytes] = deque()
        self._confirmed = self._kept_cost = 0

        self.undelivered: deque[bytes] = deque()
        self._written = 0
        """How much of the first of those has been written."""
        self._delivered = self._undelivered_cost = self.unreported = 0

    @property
    def has_to_send(self) -> bool:
        return self.is_resumed and bool(self.unsent)

    def awaited(self, *, may_read: bool) -> int:
        reads = may_read and self.is_resumed and not self.has_ended and self._kept_cost < WINDOW
        return (select.POLLIN if reads else 0) | (select.POLLOUT if self.undelivered else 0)

    def resumption(self) -> bytes:
        arrived = self._delivered + len(self.undelivered)
        return self._frame(_RESUME, arrived.to_bytes(_COUNT_SIZE))

    def report(self) -> bytes:
        self.unreported = 0
        return self._frame(_DELIVERED, self._delivered.to_bytes(_COUNT_SIZE))

    def read(self) -> None:
        try:
            data = self._socket.recv(FRAME_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self.has_ended = not data
        self._kept.append(frame := self._frame(_DATA, data))
        self.unsent.append(frame)
        self._kept_cost += len(data) + _FRAME_COST

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == _RESUME and not self.is_resumed:
            self.unsent = deque([*self._kept][self._past_confirmed(payload) :])
            self.is_resumed = True
        elif kind == _DELIVERED and self.is_resumed:
            for _ in range(self._past_confirmed(payload)):
                self._kept_cost -= len(self._kept.popleft()) - _HEADER.size + _FRAME_COST
                self._confirmed += 1
        elif kind == _DATA and self.is_resumed and self._undelivered_cost < WINDOW:
            self.undelivered.append(payload)
            self._undelivered_cost += len(payload) + _FRAME_COST
        else:
            raise StreamViolation("a frame came out of turn")

    def deliver(self) -> None:
        while self.undelivered:
            data = self.undelivered[0]
            with suppress(OSError):  # Its reader has gone, which `read` passes on.
                if not data:
                    self._socket.shutdown(socket.SHUT_WR)
                elif not self._write(data):
                    return
            self.undelivered.popleft()
            self._written = 0
            self._delivered += 1
            self._undelivered_cost -= len(data) + _FRAME_COST
            self.unreported += len(data) + _FRAME_COST

    def _write(self, data: bytes) -> bool:
        with suppress(BlockingIOError):
            self._written += self._socket.send(memoryview(data)[self._written :])
        return self._written == len(data)

    def _past_confirmed(self, count: bytes) -> int:
        """Returns how many of the kept frames the other end's count covers."""
        if not 0 <= (more := int.from_bytes(count) - self._confirmed) <= len(self._kept):
            raise StreamViolation("the other end counts frames that were not sent")
        return more

    def _frame(self, kind: int, payload: bytes) -> bytes:
        return _HEADER.pack(kind, self._index, len(payload)) + payload


def _poll(wanted: dict[int, int], timeout: float) -> dict[int, int]:
    poller = select.poll()
    for fd, events in wanted.items():
        if events:
            poller.register(fd, events)
    return dict(poller.poll(max(0, timeout) * 1000))
