"""Tells at once which files of secrets in a workspace are new or have changed.

The kernel queues an event before the write returns. So whoever reads something from a sandbox, and
then calls `changes`, hears of every file whose secret could be in what it read. The supervisor does
so for a sandbox on its own kernel, and the relay for any other.
"""

import ctypes
import errno
import os
import select
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from . import inotify
from .channel import READ_SIZE
from .nofollow import FileVersion, closing_fd, open_folder, settled_time, version_within
from .protocol import WorkspaceListing
from .secret_file_names import format_of, holds_secrets, may_hold_secrets

# Looking may take this many seconds of CPU at once, and this share of the run's time.
CPU_AT_ONCE, CPU_SHARE = 1, 0.1
# This many paths without a watch are checked in each call, even if that time is used up.
ALWAYS_POLLED = 16

# A folder tells only of new names, so that writes to other files cost nothing.
_FOLDER_EVENTS = inotify.CREATE | inotify.MOVED_TO | inotify.ONLY_FOLDER | inotify.DONT_FOLLOW
_FILE_EVENTS = inotify.MODIFY | inotify.CLOSE_WRITE | inotify.DONT_FOLLOW
_UNKNOWN: FileVersion = 0, 0, 0


class SecretWatch:
    """Watches each folder that may get a file of secrets, and each such file.

    A path that gets no watch, or that is a link, costs a `stat` in each call. Paths are relative to
    the workspace, whose own is empty.
    """

    def __init__(
        self, root: str, listing: WorkspaceListing, *, since_ns: int = 0, enters_new: bool = True
    ) -> None:
        """With `since_ns`, it looks for what has changed after the listing was made at that time.

        Without `enters_new`, it follows no folder but those in the listing.
        """
        self.on_behind: Callable[[str], None] = lambda _path: None
        """Is told of a path for which there was no time."""
        self._root, self._skipped, self._enters_new = root, {*listing.skipped}, enters_new
        self._watched: dict[int, str] = {}
        self._polled: dict[str, FileVersion | None] = {}
        """The paths without a watch. The top folder and its files, the likeliest, come first."""
        self._due: dict[str, bool] = {}
        """The paths to look at, each with whether all below it may be new too."""
        self._cpu_left, self._counted_at = float(CPU_AT_ONCE), time.monotonic()
        self._events, self._limit = select.poll(), inotify.WATCH_LIMIT
        self._inotify = inotify.Inotify()
        if self._inotify.fd >= 0:
            self._events.register(self._inotify.fd, select.POLLIN)
        else:
            self._limit = 0
        for path in listing.secret_files:  # These come first, in case the watches run out.
            with suppress(OSError):
                self._add(path)
        if since_ns:
            self._due = dict.fromkeys(listing.secret_files, False)
        for path in listing.folders:
            with suppress(OSError):
                if not self._watch(path, _FOLDER_EVENTS):
                    self._add(path)
                if since_ns and not settled_time(os.lstat(f"{root}/{path}"), since_ns):
                    self._due[path] = False

    def changes(self) -> list[str]:
        """Returns the files that may have changed since the last call."""
        if not (self._events.poll(0) or self._due or self._polled):
            return []
        now, began = time.monotonic(), time.thread_time()
        earned, self._counted_at = CPU_SHARE * (now - self._counted_at), now
        self._cpu_left = min(self._cpu_left + earned, CPU_AT_ONCE)
        self._read_events()
        self._poll()
        files = self._look_until(began + self._cpu_left)
        self._cpu_left -= time.thread_time() - began
        return files

    def __del__(self) -> None:
        if self._inotify.fd >= 0:
            os.close(self._inotify.fd)

    def _read_events(self) -> None:
        for _ in range(inotify.READS_IN_QUEUE):
            if not self._events.poll(0):
                return
            for number, mask, name in inotify.parse_events(os.read(self._inotify.fd, READ_SIZE)):
                if number < 0:
                    self._due[""] = True
                elif mask & inotify.IGNORED:
                    self._watched.pop(number, None)
                elif (path := self._watched.get(number)) is None:
                    pass
                elif name:
                    self._note(path, os.fsdecode(name), is_folder=bool(mask & inotify.IS_FOLDER))
                else:
                    self._due.setdefault(path, False)

    def _poll(self) -> None:
        """Checks the paths that have no watch. That leaves half of the time to the changes."""
        paths = iter(self._polled.items())
        for path, known in islice(
            paths, None if self._cpu_left > CPU_AT_ONCE / 2 else ALWAYS_POLLED
        ):
            if (version := version_within(self._root, path)) != known or (
                version and not version[2]
            ):
                self._due.setdefault(path, False)
        if unchecked := next(paths, None):
            self.on_behind(unchecked[0])

    def _look_until(self, deadline: float) -> list[str]:
        files: list[str] = []
        followed: set[str] | None = None
        while self._due and time.thread_time() < deadline:
            path, is_new = self._due.popitem()
            with suppress(OSError):
                if not self._add(path):
                    files.append(path)
                elif is_new:
                    self._list(path, set())
                else:
                    followed = followed or {*self._watched.values(), *self._polled}
                    self._list(path, followed)
        if self._due:
            self.on_behind(next(iter(self._due)))
        return [*filter(holds_secrets, files)]

    def _list(self, folder: str, followed: set[str]) -> None:
        opened = open_folder(f"{self._root}/{folder}", os.O_RDONLY, self._root)
        with closing_fd(opened), os.scandir(opened) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if not (is_folder and os.path.join(folder, entry.name) in followed):
                    self._note(folder, entry.name, is_folder=is_folder)

    def _note(self, folder: str, name: str, *, is_folder: bool) -> None:
        if (self._enters_new and may_hold_secrets(name)) if is_folder else format_of(name):
            path = os.path.join(folder, name)
            if path not in self._skipped and (is_folder or holds_secrets(path)):
                self._due[path] = True

    def _add(self, path: str) -> bool:
        """Watches or polls what is at a path now, and returns whether that is a folder."""
        self._polled.pop(path, None)
        found = os.lstat(f"{self._root}/{path}")
        is_folder = stat.S_ISDIR(found.st_mode)
        # A file with several names has one watch, which could not tell which of them it still has.
        is_plain = is_folder or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)
        if not (is_plain and self._watch(path, _FOLDER_EVENTS if is_folder else _FILE_EVENTS)):
            self._polled[path] = version = version_within(self._root, path)
            if not path or not (is_folder or "/" in path):
                self._polled = {path: version} | self._polled
        return is_folder

    def _watch(self, path: str, events: int) -> bool:
        if len(self._watched) >= self._limit:
            return False
        if (number := self._inotify.add(os.fsencode(f"{self._root}/{path}"), events)) >= 0:
            self._watched[number] = path
        elif ctypes.get_errno() == errno.ENOSPC:
            self._give_back()
        return number >= 0

    def _give_back(self) -> None:
        """Frees half of the watches, since the user's other tools fail if they get none."""
        self._limit = len(self._watched) // 2
        for number in [*self._watched][self._limit :]:
            self._polled[self._watched.pop(number)] = _UNKNOWN
            self._inotify.remove(number)
