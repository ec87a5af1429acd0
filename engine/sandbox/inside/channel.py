"""The line between the supervisor and init: lines of JSON that may carry descriptors."""

import json
import os
import socket
from collections.abc import Sequence

TYPE_CHECKING = False  # Importing `typing` would add to every sandbox's start.
if TYPE_CHECKING:
    from typing import Any

type Message = dict[str, Any]

READ_SIZE = 1 << 16
MOST_DESCRIPTORS = 8


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._unread = b""
        self._descriptors: list[int] = []

    def send(self, kind: str, fds: Sequence[int] = (), **fields: object) -> None:
        line = json.dumps({"kind": kind, "fds": len(fds), **fields}).encode() + b"\n"
        sent = socket.send_fds(self.socket, [line], fds) if fds else 0
        if sent < len(line):
            self.socket.sendall(line[sent:])

    def receive(self) -> Message:
        """The next message, with its descriptors under `fds`. Raises EOFError after the last."""
        while b"\n" not in self._unread:
            self._read()
        line, self._unread = self._unread.split(b"\n", 1)
        message: Message = json.loads(line)
        message["fds"] = [self._descriptors.pop(0) for _ in range(message["fds"])]
        return message

    def ready(self) -> bool:
        """Whether `receive` has something to go on: a message, its beginning or the end."""
        if self._unread:
            return True
        try:
            self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def _read(self) -> None:
        try:
            data, fds, _, _ = socket.recv_fds(self.socket, READ_SIZE, MOST_DESCRIPTORS)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        for fd in fds:
            os.set_inheritable(fd, False)
        self._unread += data
        self._descriptors += fds
