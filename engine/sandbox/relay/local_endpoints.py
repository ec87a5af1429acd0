"""The descriptors that behave on the host as the sandbox's do, and their hand-over."""

import os
import socket
from collections import deque
from collections.abc import Callable

from ...guest.channel import Message
from ...guest.mux_stream import READ, WRITE

# Hand-overs that may await a receipt. More could fill a socket's queue, which macOS calls an error.
MOST_LENT = 16
# Seconds. Loopback answers at once, unless another program floods the port.
_CONNECT_TIMEOUT = 5


class EndpointFactory:
    def __init__(self) -> None:
        self._port = 0

    def make(self, ways: int) -> tuple[int, int]:
        """The relay's end and the supervisor's, of what the sandbox's end uses in these ways."""
        if ways == READ | WRITE:
            return self._connection()
        reader, writer = os.pipe()
        return (writer, reader) if ways == READ else (reader, writer)

    def _connection(self) -> tuple[int, int]:
        """Over loopback, since a Unix socket cannot tell a reset from a clean end."""
        with self._listen() as listener, socket.socket() as theirs:
            theirs.settimeout(_CONNECT_TIMEOUT)
            theirs.connect(listener.getsockname())
            self._port = listener.getsockname()[1]
            while (arrival := listener.accept())[1] != theirs.getsockname():
                arrival[0].close()
            for end in (arrival[0], theirs):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return arrival[0].detach(), theirs.detach()

    def _listen(self) -> socket.socket:
        """On the same port as before, or the connections in TIME_WAIT would use them all up."""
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
        self._lent: deque[list[int]] = deque()

    def give(self, message: Message, fds: list[int]) -> None:
        self.waiting.append((message, fds))
        self._go_on()

    def taken(self) -> None:
        for fd in self._lent.popleft():
            os.close(fd)
        self._go_on()

    def _go_on(self) -> None:
        if self.waiting and len(self._lent) < MOST_LENT:
            message, fds = self.waiting.popleft()
            self._send(message, fds)
            self._lent.append(fds)
