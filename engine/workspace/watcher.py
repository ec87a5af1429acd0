"""Tells where files have changed, by inotify or watchfiles. What changed is read from the disk."""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..process import spawn

type FileEvent = tuple[str, str, bool]
"""A folder, a name in it or none for itself, and whether that may be the name of a folder."""

OVERFLOW: FileEvent = ("", "", False)
"""Says that other events were dropped."""

# MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE and DELETE; DONT_FOLLOW and EXCL_UNLINK.
# A write through a mapping sends only CLOSE_WRITE, once the file is unmapped.
_EVENTS = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x02000000 | 0x04000000
_ATTRIB, _IS_FOLDER = 0x4, 0x40000000
_HEADER = struct.Struct("iIII")
_READ_SIZE = 1 << 16
# Reads in one turn. They take a full queue of the kernel's usual length, with the longest names.
_READS = 80

# Leaves most of a user's watches to editors and other runs.
WATCH_LIMIT = 20_000
# Where the user has none left, half are given back, but for this many.
_KEPT = 1000
# The share of the limit that dependencies may take, so that new sources and repositories find room.
_LESSER_SHARE = 0.75


class Watcher:
    """Defines what a watcher does. This base class watches nothing, which suits a recovery."""

    def __init__(self, fds: Sequence[int] = ()) -> None:
        self.fds = fds
        """Readable when events wait."""
        self.watched: dict[str, int] = {}
        """The folders in which every change sends an event, each with the number of its watch."""
        self.ran_out = False
        """Whether an important folder went without a watch."""

    def add(self, folder: str, important: bool) -> None:
        """Watches the folder that has this path now, if a watch can be spared for it."""

    def remove(self, folder: str) -> None:
        """Stops watching a folder."""

    def read(self) -> Iterator[FileEvent]:
        """Yields the events that wait."""
        return iter(())

    def _waiting(self) -> bytes:
        pieces: list[bytes] = []
        with suppress(BlockingIOError):
            while self.fds and len(pieces) < _READS:
                pieces.append(os.read(self.fds[0], _READ_SIZE))
                if not pieces[-1]:
                    self.fds = ()
        return b"".join(pieces)


class InotifyWatcher(Watcher):
    """Uses inotify itself, as watchfiles can neither bound its watches nor be drained at exit."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        super().__init__([self._fd] if self._fd >= 0 else [])
        self._limit = WATCH_LIMIT
        self._folders: dict[int, str] = {}

    def add(self, folder: str, important: bool) -> None:
        before = self.watched.get(folder)
        if not before and len(self.watched) >= self._limit * (important or _LESSER_SHARE):
            self.ran_out |= important
            return
        number: int = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _EVENTS)
        if number < 0 and (not self.fds or ctypes.get_errno() == errno.ENOSPC):
            self.ran_out |= important  # The user has no instance or no watch left.
            self._give_back()
        if before and number != before:
            self.remove(folder)
        if number > 0:  # A folder that was moved brings its watch along.
            self.watched.pop(self._folders.get(number, ""), None)
            self.watched[folder], self._folders[number] = number, folder

    def remove(self, folder: str) -> None:
        if number := self.watched.pop(folder, None):
            del self._folders[number]
            self._libc.inotify_rm_watch(self._fd, number)

    def read(self) -> Iterator[FileEvent]:
        data, at = self._waiting(), 0
        while at < len(data):
            watch, mask, _, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            if watch in self._folders and (size or mask & _ATTRIB):
                name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                yield self._folders[watch], name, bool(size and mask & _IS_FOLDER)
            elif watch < 0:
                yield OVERFLOW

    def _give_back(self) -> None:
        """Frees half of the watches: an editor that gets none fails, while Crenel can poll."""
        self._limit = min(self._limit, max(len(self.watched) // 2, _KEPT))
        for folder in list(self.watched)[self._limit :]:
            self.remove(folder)
            self.ran_out = True


class WatchfilesWatcher(Watcher):
    """Uses watchfiles, and so FSEvents on macOS. Events come late, so no folder counts as watched.

    It runs in a new interpreter, since FSEvents may crash in a forked child.
    """

    def __init__(self, root: str) -> None:
        program = f"{__package__}.watchfiles_process"
        command = [sys.executable, "-I", "-m", program, str(os.getpid()), root]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, **spawn.popen_options())
        assert self.process.stdout
        super().__init__([fd := self.process.stdout.fileno()])
        os.set_blocking(fd, False)
        self._unread = b""

    def read(self) -> Iterator[FileEvent]:
        *whole, self._unread = (self._unread + self._waiting()).split(b"\0")
        return ((*os.path.split(os.fsdecode(path)), True) for path in whole)


def for_this_system(root: str) -> Watcher:
    """Starts the watcher that suits this operating system."""
    return InotifyWatcher() if sys.platform == "linux" else WatchfilesWatcher(root)
