"""Runs the host's end of the relay, which acts as init and gives the supervisor descriptors.

It is a process of its own, so that it neither waits for the proxy nor makes the proxy wait. It
exits when the supervisor's channel closes, and so closes the connection.
"""

import os
import signal
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ...guest import channel, protocol
from ...guest.mux import READ, RESET, WRITE, Bytes, Mux
from ...process import spawn
from .socket_adapters import Receipt

# Seconds. A sandbox that outlasts SIGKILL for this long is in a VM that is paused or hangs.
KILL_TIMEOUT = 10
# Bytes that are kept of the sandbox's error output. Enough for a traceback.
_STDERR_LIMIT = 4096

_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CLOSED = "the sandbox was killed from outside, or the connection to its engine was lost"
# Hand-overs that may await a receipt. More could fill a socket's queue, which macOS calls an error.
MOST_UNCONFIRMED = 16
# Seconds. Loopback answers at once, unless another program floods the port.
_CONNECT_TIMEOUT = 5


class HostEnd(Mux):
    _SILENT = "the engine does not answer. If its VM is paused, the sandbox ends when that goes on"

    def __init__(self, connection: socket.socket, supervisor: channel.MessageChannel) -> None:
        super().__init__(connection.fileno(), connection.fileno())
        connection.setblocking(False)
        self._connection, self._supervisor = connection, supervisor
        self._stderr = bytearray()
        """The end of the sandbox's error output, where a subclass can read that."""
        self._kept: list[socket.socket] = []
        self._port = 0
        self._init_has_gone = False
        self._accepted = FdHandoff(self._announce)
        self._reports = FdHandoff(supervisor.send)
        self.urgent[supervisor.socket] = self._read_supervisor
        self.watch(supervisor.socket, READ, lambda _: self._read_supervisor())

    def serve(self, first: bytes) -> None:
        """Takes this process over, and sends `first` on the connection before all else."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        spawn.raise_fd_limit()
        self._unsent += first
        with suppress(EOFError, OSError):
            while True:
                self.run_once()
        signal.alarm(0)
        self._report_end()

    def _keep_stderr(self, text: bytes) -> None:
        self._stderr[:] = (self._stderr + text)[-_STDERR_LIMIT:]

    def _report_end(self) -> None:
        complaint = self._stderr.decode(errors="replace").strip()
        self._supervisor.send(channel.Failed(error=complaint or _CLOSED))

    def read(self) -> Bytes:
        try:
            if not (count := self._connection.recv_into(self._buffer)):
                raise EOFError
        except _NOT_YET:
            return b""
        return self._buffer[:count]

    def write(self, data: Bytes) -> int:
        with suppress(*_NOT_YET):
            return self._connection.send(data)
        return 0

    def handle_message(self, message: channel.Message) -> None:
        match message:
            case protocol.Relayed():
                self._hand_over(message.handover, message.streams)
            case protocol.DnsPacket():
                with suppress(OSError):  # Dropped, as by a full UDP socket.
                    self._resolver.send(channel.encode(message))
            case protocol.InitGone():
                self._init_has_gone = True
                signal.alarm(0)
                self._reports.waiting.clear()
                self._supervisor.socket.shutdown(socket.SHUT_WR)
            case protocol.SecretFileContent() | protocol.SecretWatchBehind():
                self._secret_files.send_unless_gone(message)
            case _:
                self._supervisor.send(message)

    def _hand_over(self, handover: channel.Handover, streams: list[tuple[int, int]]) -> None:
        """Gives the supervisor a local descriptor for each of the sandbox's."""
        listeners = len(handover.fds) - len(streams)
        handover.fds = [fd for stream in streams for fd in self._open_local_ends(*stream)]
        if isinstance(handover, protocol.InitReady):
            handover.fds = self._adapter_fds()
        else:  # These stay silent: what the real ones accept arrives by the one listener.
            handover.fds += (self._pair()[1] for _ in range(listeners))
        if not isinstance(handover, protocol.Accepted):
            self._reports.give(handover)
        elif handover.fds:
            self._accepted.give(handover)

    def _adapter_fds(self) -> list[int]:
        (self._resolver, resolver), (self._listener, listener) = self._pair(), self._pair()
        self.watch(
            self._resolver,
            READ,
            lambda _: self.send_message(channel.decode(self._resolver.recv(channel.READ_SIZE))),
        )
        self.watch(
            self._listener,
            READ,
            lambda _: self._listener.recv(channel.READ_SIZE) and self._accepted.taken(),
        )
        ours, secret_files = socket.socketpair()
        self._secret_files = channel.MessageChannel(ours)
        return [resolver, listener, secret_files.detach()]

    def _pair(self) -> tuple[socket.socket, int]:
        ours, theirs = map(channel.set_buffer_sizes, socket.socketpair(type=socket.SOCK_DGRAM))
        ours.setblocking(False)
        self._kept.append(ours)
        return ours, theirs.detach()

    def _open_local_ends(self, number: int, ways: int) -> list[int]:
        """Makes a stream's local ends, and returns the supervisor's. Failure resets a socket."""
        if ways != READ | WRITE:
            reader, writer = os.pipe()
            ours, theirs = (writer, reader) if ways == READ else (reader, writer)
        else:
            try:
                ours, theirs = self._loopback_pair()
            except OSError:
                self._frame(number, RESET, b"")
                return []
        self.add(number, ours, {READ: WRITE, WRITE: READ}.get(ways, ways))
        return [theirs]

    def _loopback_pair(self) -> tuple[int, int]:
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

    def _announce(self, accepted: channel.Handover) -> None:
        socket.send_fds(self._listener, [channel.encode(accepted)], accepted.fds)

    def _read_supervisor(self) -> None:
        while self._supervisor.ready():
            self._handle_request(self._supervisor.receive())

    def _handle_request(self, request: channel.Message) -> None:
        if isinstance(request, Receipt):
            self._reports.taken()
            return
        if isinstance(request, protocol.SendSignal) and request.name == "SIGKILL":
            signal.signal(signal.SIGALRM, self._give_up)
            signal.alarm(signal.alarm(0) or KILL_TIMEOUT)
        self.send_message(request)

    def _give_up(self, *_: object) -> None:
        self._stderr[:] = self._SILENT.encode()
        raise EOFError


class FdHandoff:
    """Keeps descriptors open until they have arrived: macOS shuts a socket that nobody holds."""

    def __init__(self, send: Callable[[channel.Handover], object]) -> None:
        self._send = send
        self.waiting: deque[channel.Handover] = deque()
        self._unconfirmed: deque[list[int]] = deque()

    def give(self, handover: channel.Handover) -> None:
        self.waiting.append(handover)
        self._send_next()

    def taken(self) -> None:
        for fd in self._unconfirmed.popleft():
            os.close(fd)
        self._send_next()

    def _send_next(self) -> None:
        if self.waiting and len(self._unconfirmed) < MOST_UNCONFIRMED:
            self._send(handover := self.waiting.popleft())
            self._unconfirmed.append(handover.fds)
