"""Carries messages between Crenel's processes, as lines of JSON that may bring descriptors."""

import json
import os
import socket
import struct
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

TYPE_CHECKING = False  # Importing `typing` or `dataclasses` would add to every sandbox's start.
if TYPE_CHECKING:
    from typing import Any, dataclass_transform
else:

    def dataclass_transform(**_: object) -> object:
        return lambda cls: cls


# The key that holds a message's class. No environment variable can have this name.
_TAG = "="
_CLASSES: "dict[str, type[Message]]" = {}


READ_SIZE = 1 << 16
MOST_DESCRIPTORS = 8
# Queued messages wait this many seconds for others, so that a burst wakes the other end once.
QUEUE_DELAY = 0.02
_QUEUE_LIMIT = 256
# macOS gives a Unix socket 8 KB, or 4 KB for datagrams. Linux gives more than this.
SOCKET_BUFFER = 1 << 17


@dataclass_transform(kw_only_default=True)
class Message:
    """A subclass declares its fields as a dataclass does, and the type checker enforces them.

    A field holds JSON data or another message. A tuple arrives as a list.
    """

    def __init_subclass__(cls) -> None:
        if _CLASSES.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two messages are named {cls.__name__}")

    def __init__(self, **fields: object) -> None:
        self.__dict__ = fields


class Handover(Message):
    """Brings descriptors with it. Its receiver finds its own numbers for them in `fds`."""

    fds: list[int]


class Failed(Message):
    error: str


def encode(message: Message) -> bytes:
    """Returns the message as one line."""
    return _ENCODER.encode(message).encode() + b"\n"


def decode(line: bytes) -> Message:
    return _DECODER.decode(line.decode())


def _tagged(message: Message) -> dict[str, object]:
    return {_TAG: type(message).__name__, **vars(message)}


def _revive(fields: "dict[str, Any]") -> object:
    return _CLASSES[fields.pop(_TAG)](**fields) if _TAG in fields else fields


_ENCODER = json.JSONEncoder(default=_tagged)
_DECODER = json.JSONDecoder(object_hook=_revive)


def set_buffer_sizes(end: socket.socket) -> socket.socket:
    with suppress(OSError):  # On macOS, if the other end has closed.
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            if end.getsockopt(socket.SOL_SOCKET, option) < SOCKET_BUFFER:
                end.setsockopt(socket.SOL_SOCKET, option, SOCKET_BUFFER)
    return end


class MessageChannel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = set_buffer_sizes(connection)
        self._lines: deque[bytes] = deque()
        self._unread = b""
        """The start of a line whose end has not arrived."""
        self._descriptors: list[int] = []
        self._queued: list[Message] = []
        self._due = 0.0

    def queue(self, message: Message) -> None:
        """Holds a message back until the next `send`, or until `flush_if_due` sends it.

        It is encoded only then, so it must not be changed meanwhile.
        """
        if not self._queued:
            self._due = time.monotonic() + QUEUE_DELAY
        self._queued.append(message)

    def flush_if_due(self) -> float | None:
        """Sends the queue if it is due or full, or else returns the seconds until it is due."""
        if 0 < len(self._queued) < _QUEUE_LIMIT and (left := self._due - time.monotonic()) > 0:
            return left
        self._flush()
        return None

    def send(self, message: Message) -> None:
        self._flush()
        line, sent = encode(message), 0
        if isinstance(message, Handover) and message.fds:
            sent = socket.send_fds(self.socket, [line], message.fds)
        if sent < len(line):
            self.socket.sendall(line[sent:])

    def send_unless_gone(self, message: Message) -> None:
        """Sends a message. If the other end has gone, that is left for the next read to find."""
        with suppress(ConnectionError):
            self.send(message)

    def hand_over(self, message: Handover) -> None:
        """Sends descriptors, and closes them here."""
        self.send(message)
        for fd in message.fds:
            os.close(fd)

    def receive(self) -> Message:
        """Returns the next message, or raises EOFError."""
        while not self._lines:
            self._read()
        if isinstance(message := decode(self._lines.popleft()), Handover):
            message.fds = [self._descriptors.pop(0) for _ in message.fds]
        return message

    def ready(self) -> bool:
        """Returns whether a message, a part of one or the end of the stream has arrived."""
        if self._lines or self._unread:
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
            self.socket.sendall(b"".join(map(encode, self._queued)))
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
        *lines, self._unread = (self._unread + data).split(b"\n")
        self._lines += lines
        self._descriptors += fds


def take_frames(unread: bytearray, header: struct.Struct) -> Iterator[tuple[list[int], bytes]]:
    """Removes and yields each whole frame: a header that ends in a size, and then a payload."""
    while len(unread) >= header.size:
        *fields, size = header.unpack_from(unread)
        if len(unread) < (end := header.size + size):
            return
        payload = bytes(memoryview(unread)[header.size : end])
        del unread[:end]
        yield fields, payload
