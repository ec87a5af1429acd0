"""The host's end of the relay. To the supervisor it is init, and hands over local descriptors.

It is a process of its own, so that it neither waits for the proxy nor makes the proxy wait. It
exits when the supervisor's channel closes, and so closes the stream.
"""

import json
import os
import resource
import signal
import socket
import ssl
import struct
from contextlib import suppress

from ..inside.channel import READ_SIZE, Channel, Message
from ..inside.link import READ, WRITE
from ..inside.mux import STREAM_READ_SIZE, Mux, take_frames

# How an engine frames a container's output: which stream, and the size.
_ENGINE_HEADER = struct.Struct("!B3xI")
_STDERR = 2
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# Enough for a traceback.
_COMPLAINT_LIMIT = 4096
_CLOSED = "the sandbox was killed from outside, or the connection to its engine was lost"


def spawn(stream: socket.socket, first: bytes) -> tuple[int, Channel]:
    """Sends `first` ahead of all else. Returns the process, and the channel to it."""
    ours, theirs = socket.socketpair()
    if child := os.fork():
        theirs.close()
        return child, Channel(ours)
    try:
        _stand_alone({stream.fileno(), theirs.fileno()})
        HostEnd(stream, Channel(theirs)).serve(first)
    finally:
        os._exit(0)


def _stand_alone(keep: set[int]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in set(map(int, os.listdir("/dev/fd"))) - keep:
        os.dup2(null, fd)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


class HostEnd(Mux):
    def __init__(self, stream: socket.socket, supervisor: Channel) -> None:
        super().__init__(stream.fileno(), stream.fileno())
        stream.setblocking(False)
        self._stream, self._supervisor = stream, supervisor
        self._framed, self._complaint = bytearray(), bytearray()
        self._kept: list[socket.socket] = []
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
        fds = [self._mirror(*link) for link in message.pop("links", ())]
        match message["kind"]:
            case "dns":
                with suppress(BlockingIOError):  # Dropped, as by a full UDP socket.
                    self._resolver.send(json.dumps(message).encode(), socket.MSG_DONTWAIT)
            case "accepted":
                socket.send_fds(self._listener, [json.dumps(message["local"]).encode()], fds)
            case "gone":
                self._supervisor.socket.shutdown(socket.SHUT_WR)
            case _:
                fds += self._stand_ins(message)
                self._supervisor.send(fds=fds, **message)
        for fd in fds:
            os.close(fd)

    def _stand_ins(self, message: Message) -> list[int]:
        if message["kind"] != "ready":
            # These stay silent: what the real ones accept arrives by the one listener.
            return [self._pair()[1] for _ in range(message.pop("listeners", 0))]
        (self._resolver, resolver), (self._listener, listener) = self._pair(), self._pair()
        self.watch(
            self._resolver, READ, lambda _: self.tell(json.loads(self._resolver.recv(READ_SIZE)))
        )
        return [resolver, listener]

    def _pair(self) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._kept.append(ours)
        return ours, theirs.detach()

    def _mirror(self, number: int, ways: int) -> int:
        """A descriptor that behaves as the one that the sandbox's end uses in these ways."""
        if ways == READ:
            theirs, ours = os.pipe()
        elif ways == WRITE:
            ours, theirs = os.pipe()
        else:
            ours, theirs = (end.detach() for end in socket.socketpair())
        self.add(number, ours, {READ: WRITE, WRITE: READ}.get(ways, ways))
        return theirs

    def _hear_supervisor(self) -> None:
        while self._supervisor.ready():
            self.tell(self._supervisor.receive() | {"fds": ()})
