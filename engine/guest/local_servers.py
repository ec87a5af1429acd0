"""Reports the loopback ports and socket paths at which the command finds no server, or has one.

The host's servers and the sandbox's are out of each other's reach, which the supervisor explains.
"""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from .awaited_ports import AwaitedPorts
from .channel import MessageChannel
from .listening_ports import ListeningPorts
from .process_tree import ProcessTree
from .protocol import ServerSought, ServerStarted
from .seccomp import Call

_TCP_ESTABLISHED, _TCP_CLOSE = 1, 7
# Ports and paths that are followed.
_REMEMBERED = 1024
# From here on, ports are the kernel's choice, and differ in the next run.
_FIRST_EPHEMERAL = 32768


class LocalServers:
    def __init__(self, channel: MessageChannel) -> None:
        self._channel = channel
        self._found: dict[str, bool] = {}

    def dialled_port(self, port: int, fd: int, error: int | None) -> None:
        if self._found.get(place := str(port)):
            return
        if error == errno.EINPROGRESS:
            error = {_TCP_ESTABLISHED: 0, _TCP_CLOSE: errno.ECONNREFUSED}.get(_tcp_state(fd))
        elif error == 0 and _is_datagram(fd):  # As `getaddrinfo` connects one, to sort addresses.
            return
        if error in (0, errno.ECONNREFUSED):
            self._note(place, found=not error)

    def dialled_path(self, path: str, error: int | None) -> None:
        if path.startswith("/") and error in (0, errno.ENOENT):
            self._note(path, found=not error)

    def _note(self, place: str, found: bool) -> None:
        """Reports the first miss at a place that never had a server, and the first find after."""
        before = self._found.get(place)
        if before or before == found or (before is None and len(self._found) == _REMEMBERED):
            return
        self._found[place] = found
        if not found or before is False:
            self._channel.queue(ServerSought(place=place, found=found))


class ListenHandler:
    """Reports each fixed port that is listened on, once, and hands the call on."""

    def __init__(
        self,
        channel: MessageChannel,
        processes: ProcessTree,
        listening: ListeningPorts,
        awaited: AwaitedPorts,
        then: Callable[[Call], int | None],
    ) -> None:
        self._channel, self._then = channel, then
        self._processes, self._listening, self._awaited = processes, listening, awaited
        self._ports: set[int] = set()

    def __call__(self, call: Call) -> int | None:
        with suppress(OSError):
            if (port := _port(call)) is not None:
                self._listening.note_listen(port, self._processes.owner(call.thread))
                self._awaited.note_listen()
            if port and port < _FIRST_EPHEMERAL and port not in self._ports:
                self._ports.add(port)
                self._channel.queue(ServerStarted(port=port))
        return self._then(call)


def _port(call: Call) -> int | None:
    """Returns the port of the call's socket: 0 if it has none yet, and None if it cannot."""
    fd = call.descriptor()
    try:
        theirs = socket.socket(fileno=fd)
    except OSError:
        os.close(fd)
        raise
    with theirs:
        is_internet = theirs.family in (socket.AF_INET, socket.AF_INET6)
        return theirs.getsockname()[1] if is_internet else None


def _is_datagram(fd: int) -> bool:
    with socket.socket(fileno=os.dup(fd)) as theirs:
        return theirs.type == socket.SOCK_DGRAM


def _tcp_state(fd: int) -> int:
    """Returns a socket's state. Reading `SO_ERROR` would take the error from the program."""
    with socket.socket(fileno=os.dup(fd)) as theirs:
        return theirs.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
