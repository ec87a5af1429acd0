"""inotify, folder by folder.

watchfiles can neither leave a subfolder out of a watch, nor add a folder to one, nor be drained
when a run ends.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress

# MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE and DELETE; then EXCL_UNLINK.
_EVENTS = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x04000000
_HEADER = struct.Struct("iIII")
# Holds a full queue of the kernel's usual length, with names of the usual size.
_READ_SIZE = 1 << 20

OVERFLOW = -1
"""The watch of the event which says that others were dropped."""

_libc = ctypes.CDLL(None, use_errno=True)


class Inotify:
    def __init__(self) -> None:
        self.fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        """Negative if the user has no instance left. Every `watch` fails then."""

    def watch(self, folder: int) -> int | None:
        """None if the user has no watch left."""
        watch: int = _libc.inotify_add_watch(self.fd, b"/proc/self/fd/%d" % folder, _EVENTS)
        return watch if watch >= 0 else None

    def forget(self, watch: int) -> None:
        _libc.inotify_rm_watch(self.fd, watch)

    def read(self) -> Iterator[tuple[int, str]]:
        """Pairs of a watch and a name in its folder."""
        data, at = b"", 0
        with suppress(OSError):
            data = os.read(self.fd, _READ_SIZE)
        while at < len(data):
            watch, _, _, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            yield watch, os.fsdecode(data[at - size : at].rstrip(b"\0"))
