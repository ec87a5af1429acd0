"""The names in each folder of the workspace, and how they have come to differ.

inotify only says where to look. What happened is read from the folder itself, so a lost event or a
folder without a watch costs a second look and nothing else.
"""

import os
import stat
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from .inotify import OVERFLOW, Inotify

type Change = Literal["created", "changed", "deleted"]

SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".jj", "node_modules", "bower_components", ".yarn", ".pnpm-store"}
    | {".venv", "venv", "site-packages", "__pycache__", ".tox", ".nox", ".gradle", ".terraform"}
)
# Tools mark their environments and caches with these, whatever the folder's name.
_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")
# Names that are kept, at about 100 bytes each.
NAME_LIMIT = 200_000
# Leaves most of a user's watches to editors and other runs.
WATCH_LIMIT = 20_000
_CLOCK_REALTIME_COARSE = 5  # The clock of files' times.


@dataclass(slots=True, eq=False)
class _Folder:
    path: str
    is_new: bool
    watch: int | None = None
    listed_at: int | None = None
    files: set[str] = field(default_factory=set[str])
    folders: dict[str, "_Folder"] = field(default_factory=dict[str, "_Folder"])


class Tree:
    """`work` does what is due in small steps, so that its caller decides how long it may take."""

    def __init__(
        self,
        root: str,
        hidden: Collection[str],
        on_change: Callable[[Change, str], None],
        on_limit: Callable[[str], None],
    ) -> None:
        self.inotify = Inotify()
        self._root = _Folder(root, is_new=False)
        self._hidden = hidden
        self._on_change, self._on_limit = on_change, on_limit
        self._watched: dict[int, _Folder] = {}
        self._unwatched: set[_Folder] = set()
        self._due: OrderedDict[_Folder, set[str] | None] = OrderedDict({self._root: None})
        """The names to look at in each folder, or None for all."""
        self._names = 0
        self._began: int | None = None
        self._read_at = self._complete_until = 0

    def begin(self) -> None:
        """A folder that is first listed after this may have changed already."""
        self._began = self._read_at = _now()

    def notice(self) -> None:
        """Takes in the events that wait."""
        self._complete_until, self._read_at = self._read_at, _now()
        for watch, name in self.inotify.read():
            if watch == OVERFLOW:
                self._due.update(dict.fromkeys(self._watched.values()))
            elif name and name not in SKIPPED and (folder := self._watched.get(watch)):
                names = self._due.setdefault(folder, set())
                if names is not None:
                    names.add(name)

    def notice_unwatched(self) -> None:
        self._due.update(dict.fromkeys(self._unwatched))

    def work(self) -> Iterator[None]:
        while self._due:
            folder, names = self._due.popitem(last=False)
            with suppress(OSError):  # It has gone, as its parent's events will tell.
                fd = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    if os.readlink(f"/proc/self/fd/{fd}") == folder.path:  # Through no link.
                        yield from self._visit(folder, fd, names)
                finally:
                    os.close(fd)
            yield

    def _visit(self, folder: _Folder, fd: int, names: set[str] | None) -> Iterator[None]:
        if folder.listed_at is None:
            yield from self._adopt(folder, fd)
            return
        since = 0
        if not self._watch(folder, fd):
            names = None
        elif names is None:
            since = max(folder.listed_at, self._complete_until if folder.watch else 0)
        if names is None:
            names = {*os.listdir(fd), *folder.files, *folder.folders} - SKIPPED
        yield from self._compare(folder, fd, names, since)

    def _adopt(self, folder: _Folder, fd: int) -> Iterator[None]:
        marked = any(os.access(mark, os.F_OK, dir_fd=fd, follow_symlinks=False) for mark in _MARKS)
        if folder.path in self._hidden or (marked and folder is not self._root):
            return
        self._watch(folder, fd)
        folder.listed_at = _now()
        late = None if folder.is_new else self._began
        with os.scandir(fd) as entries:
            for entry in entries:
                if entry.name not in SKIPPED:
                    is_folder = entry.is_dir(follow_symlinks=False)
                    if not self._add(folder, entry.name, is_folder, folder.is_new):
                        break
                    yield
        if late:
            if os.fstat(fd).st_mtime_ns >= late:
                self._on_limit("late")
            yield from self._compare(folder, fd, list(folder.files), late)

    def _compare(
        self, folder: _Folder, fd: int, names: Iterable[str], since: int
    ) -> Iterator[None]:
        for name in names:
            try:
                found = os.stat(name, dir_fd=fd, follow_symlinks=False)
            except FileNotFoundError:
                found = None
            is_folder = bool(found and stat.S_ISDIR(found.st_mode))
            if name in folder.files and (is_folder or not found):
                folder.files.remove(name)
                self._deleted(folder, name)
            if (known := folder.folders.get(name)) and not is_folder:
                yield from self._drop(folder.folders.pop(name))
            elif known:  # It may be another folder by the same name.
                self._due.setdefault(known, set())
            if found and name in folder.files:
                if found.st_ctime_ns >= since:
                    self._on_change("changed", f"{folder.path}/{name}")
            elif found and name not in folder.folders:
                self._add(folder, name, is_folder, is_new=True)
            yield

    def _add(self, folder: _Folder, name: str, is_folder: bool, is_new: bool) -> bool:
        if self._names >= NAME_LIMIT:
            self._on_limit("names")
            return False
        self._names += 1
        if not is_folder:
            folder.files.add(name)
            if is_new:
                self._on_change("created", f"{folder.path}/{name}")
        else:
            folder.folders[name] = child = _Folder(f"{folder.path}/{name}", is_new)
            self._due[child] = None
        return True

    def _drop(self, top: _Folder) -> Iterator[None]:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            waiting += folder.folders.values()
            self._names -= 1
            self._due.pop(folder, None)
            self._unwatch(folder)
            for name in folder.files:
                self._deleted(folder, name)
                yield

    def _deleted(self, folder: _Folder, name: str) -> None:
        self._names -= 1
        self._on_change("deleted", f"{folder.path}/{name}")

    def _watch(self, folder: _Folder, fd: int) -> bool:
        """Whether it is the folder that was there before: the kernel gives that the same watch."""
        if folder in self._unwatched:
            return True
        has_room = folder.watch or len(self._watched) < WATCH_LIMIT
        watch = self.inotify.watch(fd) if has_room else None
        if watch and watch == folder.watch:
            self._watched[watch] = folder
            return True
        self._unwatch(folder)
        folder.watch = watch
        if watch:
            self._watched[watch] = folder
        else:
            self._unwatched.add(folder)
            self._on_limit("watches")
        return False

    def _unwatch(self, folder: _Folder) -> None:
        """A folder that was moved keeps its watch, which may be its new place's by now."""
        self._unwatched.discard(folder)
        if folder.watch is not None and self._watched.get(folder.watch) is folder:
            del self._watched[folder.watch]
            self.inotify.forget(folder.watch)


def _now() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
