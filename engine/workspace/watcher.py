"""Tells where files have changed, by inotify or watchfiles. What changed is read from the disk."""

import ctypes
import errno
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..guest import inotify
from ..process import spawn

type FileEvent = tuple[str, str, bool]
"""A folder, a name in it or none for itself, and whether that may be the name of a folder."""

OVERFLOW: FileEvent = ("", "", False)
"""Says that other events were dropped."""

_EVENTS = inotify.CHANGES | inotify.DONT_FOLLOW
_READ_SIZE = 1 << 16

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
            while self.fds and len(pieces) < inotify.READS_IN_QUEUE:
                pieces.append(os.read(self.fds[0], _READ_SIZE))
                if not pieces[-1]:
                    self.fds = ()
        return b"".join(pieces)


class InotifyWatcher(Watcher):
    """Uses inotify itself, as watchfiles can neither bound its watches nor be drained at exit."""

    def __init__(self) -> None:
        self._inotify = inotify.Inotify()
        super().__init__([self._inotify.fd] if self._inotify.fd >= 0 else [])
        self._limit = inotify.WATCH_LIMIT
        self._folders: dict[int, str] = {}

    def add(self, folder: str, important: bool) -> None:
        before = self.watched.get(folder)
        if not before and len(self.watched) >= self._limit * (important or _LESSER_SHARE):
            self.ran_out |= important
            return
        number = self._inotify.add(os.fsencode(folder), _EVENTS)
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
            self._inotify.remove(number)

    def read(self) -> Iterator[FileEvent]:
        for watch, mask, name in inotify.parse_events(self._waiting()):
            if watch in self._folders and (name or mask & inotify.ATTRIB):
                is_folder = bool(name and mask & inotify.IS_FOLDER)
                yield self._folders[watch], os.fsdecode(name), is_folder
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
