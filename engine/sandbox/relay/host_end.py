"""The host's end of the relay. To the supervisor it is init, and hands over local descriptors.

It is a process of its own, so that it neither waits for the proxy nor makes the proxy wait. It
exits when the supervisor's channel closes, and so closes the stream.
"""

import json
import os
import signal
import socket
import ssl
import struct
from contextlib import suppress

from ...guest.channel import READ_SIZE, Message, MessageChannel, set_buffer_sizes
from ...guest.mux import STREAM_READ_SIZE, Mux, take_frames
from ...guest.mux_stream import READ, RESET, WRITE
from ...process import descriptors
from .local_endpoints import EndpointFactory, FdHandoff
from .socket_adapters import LENDING, RelayChannel

# Seconds. A sandbox that outlasts SIGKILL for this long is in a VM that is paused or hangs.
KILL_TIMEOUT = 10

# How an engine frames a container's output: which stream, and the size.
_ENGINE_HEADER = struct.Struct("!B3xI")
_STDERR = 2
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Enough for a traceback.
_COMPLAINT_LIMIT = 4096
_CLOSED = "the sandbox was killed from outside, or the connection to its engine was lost"
_SILENT = "the engine does not answer. If its VM is paused, the sandbox ends when that goes on"


def spawn(stream: socket.socket, first: bytes) -> tuple[int, MessageChannel]:
    """Sends `first` ahead of all else. Returns the process, and the channel to it."""
    ours, theirs = socket.socketpair()
    if child := os.fork():
        theirs.close()
        return child, RelayChannel(ours)
    try:
        _stand_alone({stream.fileno(), theirs.fileno()})
        HostEnd(stream, MessageChannel(theirs)).serve(first)
    finally:
        os._exit(0)


def _stand_alone(keep: set[int]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in set(descriptors.open_now()) - keep:
        os.dup2(null, fd)
    descriptors.raise_limit()


class HostEnd(Mux):
    def __init__(self, stream: socket.socket, supervisor: MessageChannel) -> None:
        super().__init__(stream.fileno(), stream.fileno())
        stream.setblocking(False)
        self._stream, self._supervisor = stream, supervisor
        self._framed, self._complaint = bytearray(), bytearray()
        self._kept: list[socket.socket] = []
        self._mirrors = EndpointFactory()
        self._arrivals = FdHandoff(self._announce)
        self._reports = FdHandoff(lambda message, fds: supervisor.send(fds=fds, **message))
        self.urgent[supervisor.socket] = self._hear_supervisor
        self.watch(supervisor.socket, READ, lambda _: self._hear_supervisor())

    def serve(self, first: bytes) -> None:
        self._unsent += first
        with suppress(EOFError, OSError):
            while True:
                self.turn()
        complaint = self._complaint.decode(errors="replace").strip()
        self._supervisor.send("failed", error=complaint or _CLOSED)

    def read(self) -> bytes:
        try:
            if not (data := self._stream.recv(STREAM_READ_SIZE)):
                raise EOFError
        except _NOT_YET:
            return b""
        self._framed += data
        frames = take_frames(self._framed, _ENGINE_HEADER)
        self._complaint += b"".join(part for (which,), part in frames if which == _STDERR)
        del self._complaint[:-_COMPLAINT_LIMIT]
        return b"".join(part for (which,), part in frames if which != _STDERR)

    def write(self, data: bytearray) -> int:
        with suppress(*_NOT_YET):
            return self._stream.send(data)
        return 0

    def obey(self, message: Message) -> None:
        fds = [fd for link in message.pop("links", ()) for fd in self._mirror(*link)]
        match message["kind"]:
            case "dns":
                with suppress(OSError):  # Dropped, as by a full UDP socket.
                    self._resolver.send(json.dumps(message).encode())
            case "accepted":
                if fds:
                    self._arrivals.give(message, fds)
            case "gone":
                signal.alarm(0)
                self._reports.waiting.clear()
                self._supervisor.socket.shutdown(socket.SHUT_WR)
            case kind if kind in LENDING:
                self._reports.give(message, fds + self._stand_ins(message))
            case _:
                self._supervisor.send(**message)

    def _stand_ins(self, message: Message) -> list[int]:
        if message["kind"] != "ready":
            # These stay silent: what the real ones accept arrives by the one listener.
            return [self._pair()[1] for _ in range(message.pop("listeners", 0))]
        (self._resolver, resolver), (self._listener, listener) = self._pair(), self._pair()
        self.watch(
            self._resolver, READ, lambda _: self.tell(json.loads(self._resolver.recv(READ_SIZE)))
        )
        self.watch(
            self._listener,
            READ,
            lambda _: self._listener.recv(READ_SIZE) and self._arrivals.taken(),
        )
        return [resolver, listener]

    def _pair(self) -> tuple[socket.socket, int]:
        ours, theirs = map(set_buffer_sizes, socket.socketpair(type=socket.SOCK_DGRAM))
        ours.setblocking(False)
        self._kept.append(ours)
        return ours, theirs.detach()

    def _mirror(self, number: int, ways: int) -> list[int]:
        """The supervisor's end of a link. A connection that cannot have one is reset."""
        try:
            ours, theirs = self._mirrors.make(ways)
        except OSError:
            if ways != READ | WRITE:
                raise
            self._frame(number, RESET, b"")
            return []
        self.add(number, ours, {READ: WRITE, WRITE: READ}.get(ways, ways))
        return [theirs]

    def _announce(self, arrival: Message, fds: list[int]) -> None:
        socket.send_fds(self._listener, [json.dumps(arrival["local"]).encode()], fds)

    def _hear_supervisor(self) -> None:
        while self._supervisor.ready():
            order = self._supervisor.receive()
            if order["kind"] == "taken":
                self._reports.taken()
                continue
            if order.get("name") == "SIGKILL":
                signal.signal(signal.SIGALRM, self._give_up)
                signal.alarm(signal.alarm(0) or KILL_TIMEOUT)
            self.tell(order | {"fds": ()})

    def _give_up(self, *_: object) -> None:
        self._complaint[:] = _SILENT.encode()
        raise EOFError
