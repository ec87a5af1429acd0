"""Calls the kernel's inotify, for which the standard library has no module."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator

MODIFY, ATTRIB, CLOSE_WRITE, CLOSE_NOWRITE, OPEN = 0x2, 0x4, 0x8, 0x10, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
IGNORED, ONLY_FOLDER, DONT_FOLLOW, IS_FOLDER = 0x8000, 0x01000000, 0x02000000, 0x40000000
_EXCL_UNLINK = 0x04000000
# A write through a mapping sends only CLOSE_WRITE, once the file is unmapped.
CHANGES = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE | _EXCL_UNLINK

# Leaves most of a user's watches to editors and other runs.
WATCH_LIMIT = 20_000
# This many reads of 64 KB take a full queue with the longest names, and end even in a flood.
READS_IN_QUEUE = 80

_HEADER = struct.Struct("iIII")


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self.fd: int = self._libc.inotify_init1(flags) if sys.platform == "linux" else -1
        """Negative if the user has no instance left, or the system has no inotify."""

    def add(self, path: bytes, events: int) -> int:
        """Returns the number of a path's watch, or -1 with the cause in `ctypes.get_errno()`."""
        return self._libc.inotify_add_watch(self.fd, path, events)

    def remove(self, number: int) -> None:
        self._libc.inotify_rm_watch(self.fd, number)


def parse_events(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields each event's watch, mask and name. A negative watch says that events were dropped."""
    at = 0
    while at < len(data):
        watch, mask, _, size = _HEADER.unpack_from(data, at)
        at += _HEADER.size + size
        yield watch, mask, data[at - size : at].rstrip(b"\0")
