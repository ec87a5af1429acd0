"""Runs the host's end of the relay, which acts as init and gives the supervisor descriptors.

It is a process of its own, so that it neither waits for the proxy nor makes the proxy wait. It
exits when the supervisor's channel closes, and so closes the connection.
"""

import json
import os
import signal
import socket
import ssl
import struct
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...guest.channel import READ_SIZE, Message, MessageChannel, set_buffer_sizes
from ...guest.mux import CONNECTION_READ_SIZE, Mux, take_frames
from ...guest.mux_stream import READ, RESET, WRITE
from ...process import descriptors
from .socket_adapters import KINDS_WITH_FDS, RelayChannel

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
# Hand-overs that may await a receipt. More could fill a socket's queue, which macOS calls an error.
MOST_UNCONFIRMED = 16
# Seconds. Loopback answers at once, unless another program floods the port.
_CONNECT_TIMEOUT = 5


def spawn(connection: socket.socket, first: bytes) -> tuple[int, MessageChannel]:
    """Forks the host's end, which sends `first` before all else. Returns its id and its channel."""
    ours, theirs = socket.socketpair()
    if child := os.fork():
        theirs.close()
        return child, RelayChannel(ours)
    try:
        _release_inherited({connection.fileno(), theirs.fileno()})
        HostEnd(connection, MessageChannel(theirs)).serve(first)
    finally:
        os._exit(0)


def _release_inherited(keep: set[int]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in set(descriptors.open_now()) - keep:
        os.dup2(null, fd)
    descriptors.raise_limit()


class HostEnd(Mux):
    def __init__(self, connection: socket.socket, supervisor: MessageChannel) -> None:
        super().__init__(connection.fileno(), connection.fileno())
        connection.setblocking(False)
        self._connection, self._supervisor = connection, supervisor
        self._framed, self._complaint = bytearray(), bytearray()
        self._kept: list[socket.socket] = []
        self._endpoints = EndpointFactory()
        self._accepted = FdHandoff(self._announce)
        self._reports = FdHandoff(lambda message, fds: supervisor.send(fds=fds, **message))
        self.urgent[supervisor.socket] = self._read_supervisor
        self.watch(supervisor.socket, READ, lambda _: self._read_supervisor())

    def serve(self, first: bytes) -> None:
        self._unsent += first
        with suppress(EOFError, OSError):
            while True:
                self.run_once()
        complaint = self._complaint.decode(errors="replace").strip()
        self._supervisor.send("failed", error=complaint or _CLOSED)

    def read(self) -> bytes:
        try:
            if not (data := self._connection.recv(CONNECTION_READ_SIZE)):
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
            return self._connection.send(data)
        return 0

    def handle_message(self, message: Message) -> None:
        fds = [fd for stream in message.pop("links", ()) for fd in self._open_local_ends(*stream)]
        match message["kind"]:
            case "dns":
                with suppress(OSError):  # Dropped, as by a full UDP socket.
                    self._resolver.send(json.dumps(message).encode())
            case "accepted":
                if fds:
                    self._accepted.give(message, fds)
            case "gone":
                signal.alarm(0)
                self._reports.waiting.clear()
                self._supervisor.socket.shutdown(socket.SHUT_WR)
            case kind if kind in KINDS_WITH_FDS:
                self._reports.give(message, fds + self._adapter_fds(message))
            case _:
                self._supervisor.send(**message)

    def _adapter_fds(self, message: Message) -> list[int]:
        if message["kind"] != "ready":
            # These stay silent: what the real ones accept arrives by the one listener.
            return [self._pair()[1] for _ in range(message.pop("listeners", 0))]
        (self._resolver, resolver), (self._listener, listener) = self._pair(), self._pair()
        self.watch(
            self._resolver,
            READ,
            lambda _: self.send_message(json.loads(self._resolver.recv(READ_SIZE))),
        )
        self.watch(
            self._listener,
            READ,
            lambda _: self._listener.recv(READ_SIZE) and self._accepted.taken(),
        )
        return [resolver, listener]

    def _pair(self) -> tuple[socket.socket, int]:
        ours, theirs = map(set_buffer_sizes, socket.socketpair(type=socket.SOCK_DGRAM))
        ours.setblocking(False)
        self._kept.append(ours)
        return ours, theirs.detach()

    def _open_local_ends(self, number: int, ways: int) -> list[int]:
        """Makes a stream's local ends, and returns the supervisor's. Failure resets a socket."""
        try:
            ours, theirs = self._endpoints.make(ways)
        except OSError:
            if ways != READ | WRITE:
                raise
            self._frame(number, RESET, b"")
            return []
        self.add(number, ours, {READ: WRITE, WRITE: READ}.get(ways, ways))
        return [theirs]

    def _announce(self, accepted: Message, fds: list[int]) -> None:
        socket.send_fds(self._listener, [json.dumps(accepted["local"]).encode()], fds)

    def _read_supervisor(self) -> None:
        while self._supervisor.ready():
            request = self._supervisor.receive()
            if request["kind"] == "taken":
                self._reports.taken()
                continue
            if request.get("name") == "SIGKILL":
                signal.signal(signal.SIGALRM, self._give_up)
                signal.alarm(signal.alarm(0) or KILL_TIMEOUT)
            self.send_message(request | {"fds": ()})

    def _give_up(self, *_: object) -> None:
        self._complaint[:] = _SILENT.encode()
        raise EOFError


class EndpointFactory:
    """Makes pipes and sockets that behave on the host as the sandbox's do."""

    def __init__(self) -> None:
        self._port = 0

    def make(self, ways: int) -> tuple[int, int]:
        """Returns the relay's end and the supervisor's, for what the sandbox uses in these ways."""
        if ways == READ | WRITE:
            return self._connection()
        reader, writer = os.pipe()
        return (writer, reader) if ways == READ else (reader, writer)

    def _connection(self) -> tuple[int, int]:
        """Connects a pair over loopback, since a Unix socket cannot tell a reset from an end."""
        with self._listen() as listener, socket.socket() as theirs:
            theirs.settimeout(_CONNECT_TIMEOUT)
            theirs.connect(listener.getsockname())
            self._port = listener.getsockname()[1]
            while (accepted := listener.accept())[1] != theirs.getsockname():
                accepted[0].close()
            for end in (accepted[0], theirs):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return accepted[0].detach(), theirs.detach()

    def _listen(self) -> socket.socket:
        """Listens on the same port as before, or connections in TIME_WAIT would use them all up."""
        try:
            listener = socket.create_server(("127.0.0.1", self._port))
        except OSError:
            listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(_CONNECT_TIMEOUT)
        return listener


class FdHandoff:
    """Keeps descriptors open until they have arrived: macOS shuts a socket that nobody holds."""

    def __init__(self, send: Callable[[Message, list[int]], object]) -> None:
        self._send = send
        self.waiting: deque[tuple[Message, list[int]]] = deque()
        self._unconfirmed: deque[list[int]] = deque()

    def give(self, message: Message, fds: list[int]) -> None:
        self.waiting.append((message, fds))
        self._send_next()

    def taken(self) -> None:
        for fd in self._unconfirmed.popleft():
            os.close(fd)
        self._send_next()

    def _send_next(self) -> None:
        if self.waiting and len(self._unconfirmed) < MOST_UNCONFIRMED:
            message, fds = self.waiting.popleft()
            self._send(message, fds)
            self._unconfirmed.append(fds)
