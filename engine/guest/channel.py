"""Carries messages between Crenel's processes, as lines of JSON that may bring descriptors."""

import json
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

TYPE_CHECKING = False  # Importing `typing` would add to every sandbox's start.
if TYPE_CHECKING:
    from typing import Any

type Message = dict[str, Any]

READ_SIZE = 1 << 16
MOST_DESCRIPTORS = 8
# Queued messages wait this many seconds for others, so that a burst wakes the other end once.
QUEUE_DELAY = 0.02
# macOS gives a Unix socket 8 KB, or 4 KB for datagrams. Linux gives more than this.
SOCKET_BUFFER = 1 << 17


def set_buffer_sizes(end: socket.socket) -> socket.socket:
    with suppress(OSError):  # On macOS, if the other end has closed.
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            if end.getsockopt(socket.SOL_SOCKET, option) < SOCKET_BUFFER:
                end.setsockopt(socket.SOL_SOCKET, option, SOCKET_BUFFER)
    return end


class MessageChannel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = set_buffer_sizes(connection)
        self._unread = b""
        self._descriptors: list[int] = []
        self._queued = bytearray()
        self._due = 0.0

    def queue(self, kind: str, **fields: object) -> None:
        """Holds a message back until the next `send`, or until `flush_if_due` sends it."""
        if not self._queued:
            self._due = time.monotonic() + QUEUE_DELAY
        self._queued += _line(kind, 0, fields)

    def flush_if_due(self) -> float | None:
        """Sends the queue if it is due or full, or else returns the seconds until it is due."""
        if 0 < len(self._queued) < READ_SIZE and (left := self._due - time.monotonic()) > 0:
            return left
        self._flush()
        return None

    def send(self, kind: str, fds: Sequence[int] = (), **fields: object) -> None:
        self._flush()
        line = _line(kind, len(fds), fields)
        sent = socket.send_fds(self.socket, [line], fds) if fds else 0
        if sent < len(line):
            self.socket.sendall(line[sent:])

    def receive(self) -> Message:
        """Returns the next message, with its descriptors under `fds`, or raises EOFError."""
        while b"\n" not in self._unread:
            self._read()
        line, self._unread = self._unread.split(b"\n", 1)
        message: Message = json.loads(line)
        message["fds"] = [self._descriptors.pop(0) for _ in range(message["fds"])]
        return message

    def ready(self) -> bool:
        """Returns whether a message, a part of one or the end of the stream has arrived."""
        if self._unread:
            return True
        try:
            self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        return True

    def _flush(self) -> None:
        if self._queued:
            self.socket.sendall(self._queued)
            self._queued.clear()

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


def _line(kind: str, descriptors: int, fields: dict[str, object]) -> bytes:
    return json.dumps({"kind": kind, "fds": descriptors, **fields}).encode() + b"\n"
