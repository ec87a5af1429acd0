"""Reports the loopback ports and socket paths at which the command finds no server.

The host may have one there, and the supervisor then explains why it is out of reach.
"""

import errno
import os
import socket

from .channel import MessageChannel
from .protocol import ServerSought

_TCP_ESTABLISHED, _TCP_CLOSE = 1, 7
# Ports and paths that are followed.
_REMEMBERED = 1024


class LocalServers:
    def __init__(self, channel: MessageChannel) -> None:
        self._channel = channel
        self._found: dict[str, bool] = {}

    def dialled_port(self, port: int, fd: int, error: int | None) -> None:
        if self._found.get(place := str(port)):
            return
        if error == errno.EINPROGRESS:
            error = {_TCP_ESTABLISHED: 0, _TCP_CLOSE: errno.ECONNREFUSED}.get(_tcp_state(fd))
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


def _tcp_state(fd: int) -> int:
    """Returns a socket's state. Reading `SO_ERROR` would take the error from the program."""
    with socket.socket(fileno=os.dup(fd)) as theirs:
        return theirs.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]
