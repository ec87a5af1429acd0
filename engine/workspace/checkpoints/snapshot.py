"""Remembers the files as the last checkpoint found them, and finds what has changed since."""

import hashlib
import marshal
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

from ...guest.exclusions import REBUILDABLE, is_git, is_marked_rebuildable, is_whiteout
from ...guest.nofollow import is_too_deep, open_folder, settled_time
from ...util.paths import checkpoints_dir, closing_fd, write_private
from .changes import LAG, ROOT, FileChange, FileState, Window, unread_id
from .store import FILE_LIMIT

type CachedState = tuple[int, str, int, int, int]
"""A `FileState`, and the inode and change time that show it to be current. 0 proves nothing.

It is a plain tuple, so that `marshal` loads a whole snapshot quickly. These name its items.
"""
MODE: Final = 0
CONTENT: Final = 1
SIZE: Final = 2
INODE: Final = 3
CTIME: Final = 4

_VERSION = 1


class Difference(NamedTuple):
    """Describes a path that may have changed. Until it is read, a file has its `unread_id`."""

    path: str
    old: CachedState | None
    new: CachedState | None
    found: os.stat_result | None

    def change(self) -> FileChange:
        old, new = (known and FileState(*known[:3]) for known in (self.old, self.new))
        return FileChange(self.path, old, new)


def snapshot_file(workspace: Path) -> Path:
    """Returns where a workspace's snapshot is kept for its next run."""
    return checkpoints_dir() / "snapshots" / hashlib.sha256(bytes(workspace)).hexdigest()[:32]


def load_folders(file: Path) -> dict[str, dict[str, CachedState]]:
    """Returns a saved snapshot's states by folder and name. One that cannot be read is empty."""
    with suppress(OSError, EOFError, ValueError, TypeError):
        version, folders = marshal.loads(file.read_bytes())
        if version == _VERSION:
            return folders
    return {"": {}}


class Snapshot:
    """Holds the state of each path, relative to the workspace. It follows no link."""

    def __init__(self, root: Path, file: Path, excluded: Collection[str]) -> None:
        """Starts from the snapshot that is saved in `file`, or else empty."""
        self.folders = load_folders(file)
        self.true_modes: Mapping[str, int] = {}
        """The modes of the folders that Crenel has opened for a while, in order to list them."""
        self._root, self._excluded = str(root), excluded
        self._marked: set[str] = set()

    def save(self, file: Path) -> None:
        write_private(file, marshal.dumps((_VERSION, self.folders)))

    def nearest_known(self, path: str) -> str:
        """Cuts a path short after its first name that is not a folder of the snapshot."""
        while (parent := path.rpartition("/")[0]) not in self.folders:
            path = parent
        return path

    def large_files(self) -> Iterator[tuple[str, str]]:
        """Yields the path and content id of each file that is too large to read."""
        for folder, known in self.folders.items():
            for name, state in known.items():
                if state[SIZE] > FILE_LIMIT:
                    yield _join(folder, name), state[CONTENT]

    def compare(
        self, changed: Iterable[str], folders: Iterable[str] = (), everything: bool = False
    ) -> tuple[list[Difference], set[str]]:
        """Returns the differences, sorted by path, and the `changed` paths that are left out.

        It looks at the `changed` paths and all below them, and at the names in the `folders`.
        A changed file differs even if its times do not, since a mapping may have written it.
        """
        named: dict[str, set[str]] = {}
        for folder, _, name in (path.rpartition("/") for path in changed):
            named.setdefault(folder, set()).add(name)
        if everything:
            named.setdefault("", set()).add(ROOT)
        listed = {*folders}
        waiting = [(folder, False) for folder in sorted(named.keys() | listed, reverse=True)]
        waiting = [each for each in waiting if each[0] in self.folders] + [("", True)] * everything
        found: dict[str, Difference] = {}
        left_out: set[str] = set()
        done: set[str] = set()
        while waiting:
            folder, deep = waiting.pop()
            if folder not in done:
                done.add(folder)
                names = named.get(folder, set[str]())
                is_listed = deep or folder in listed
                with suppress(OSError):  # It is closed, or has gone, as its parent will show.
                    inner = self._scan(folder, names, is_listed, deep, found, left_out)
                    waiting += ((path, True) for path in inner)
        return [found[path] for path in sorted(found)], left_out

    def apply(self, differences: Iterable[tuple[str, CachedState | None]]) -> None:
        """Takes in new states, which must be sorted by path."""
        for path, new in differences:
            folder, _, name = path.rpartition("/")
            if new and stat.S_ISDIR(new[MODE]):
                self.folders.setdefault(path, {})
            else:
                self.folders.pop(path, None)
            if new:
                self.folders.setdefault(folder, {})[name] = new
            elif folder in self.folders:
                self.folders[folder].pop(name, None)

    def _scan(
        self,
        folder: str,
        named: set[str],
        is_listed: bool,
        deep: bool,
        differences: dict[str, Difference],
        left_out: set[str],
    ) -> list[str]:
        """Compares a folder, adds to the results, and returns the subfolders to compare whole."""
        known, inner = self.folders.get(folder, {}), list[str]()
        with closing_fd(open_folder(f"{self._root}/{folder}", os.O_RDONLY, self._root)) as fd:
            for name in known.keys() | os.listdir(fd) | named if is_listed else named:
                old = known.get(name)
                try:
                    found = os.lstat(name, dir_fd=fd)
                except FileNotFoundError:
                    found = None
                holds = old and found and (found.st_ino, found.st_ctime_ns) == old[3:]
                if holds and name not in named and not self._excluded:
                    continue
                path = _join(folder, name)
                found = None if found and is_whiteout(found) else found
                if self._is_left_out(path, name, found, fd):
                    left_out.update([path] * (name in named))
                    found = None
                elif holds and name not in named:
                    continue
                new = found and self._state(path, name, found, fd)
                if new and stat.S_ISDIR(new[MODE]):
                    is_due = deep or name in named or path not in self.folders
                    if is_due and path != ROOT:
                        inner.append(path)
                elif path in self.folders:
                    differences.update((each.path, each) for each in self._removal_below(path))
                if new != old or (new and stat.S_ISREG(new[MODE])):
                    differences[path] = Difference(path, old, new, found if new else None)
        return inner

    def _is_left_out(self, path: str, name: str, found: os.stat_result | None, fd: int) -> bool:
        if is_git(name) or path in self._excluded:
            return True
        if path in self.folders or path == ROOT or (found and not stat.S_ISDIR(found.st_mode)):
            return False
        if is_too_deep(path):
            return True
        if found and name not in REBUILDABLE:
            (self._marked.add if is_marked_rebuildable(name, fd) else self._marked.discard)(path)
        return name in REBUILDABLE or path in self._marked

    def _state(self, path: str, name: str, found: os.stat_result, fd: int) -> CachedState | None:
        """Returns the state of what was found, or None for a socket, a pipe or a device."""
        mode = found.st_mode
        if stat.S_ISDIR(mode):
            return self.true_modes.get(path, mode), "", 0, 0, 0
        if stat.S_ISREG(mode):
            return mode, unread_id(found), found.st_size, found.st_ino, settled_time(found)
        with suppress(OSError):
            return mode, os.readlink(name, dir_fd=fd), 0, found.st_ino, settled_time(found)
        return None

    def _removal_below(self, top: str) -> Iterator[Difference]:
        waiting = [top]
        while waiting:
            for name, old in self.folders[folder := waiting.pop()].items():
                yield Difference(path := f"{folder}/{name}", old, None, None)
                if path in self.folders:
                    waiting.append(path)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class ChangedPaths:
    """Holds the paths that have had events since the last checkpoint, and when, for attribution."""

    def __init__(
        self, root: Path, snapshot: Snapshot, began: float, flushed: set[str] | None = None
    ) -> None:
        self.windows: dict[str, tuple[Window, Window]] = {}
        """For each path, when its first and its last event were sent."""
        self.began = self.since = began
        """When the run began, and when the last checkpoint did."""
        self.replaced: set[int] = set()
        """The inodes that checkpoints have seen change or go."""
        self.flushed = set[str]() if flushed is None else flushed
        """The files that had no dirty page when they were last saved."""
        self.root, self.snapshot = str(root), snapshot

    def note(self, changed: Iterable[str], heard: Window) -> set[str]:
        """Takes absolute paths whose events came within `heard`, and returns those it keeps.

        All that happens in a new folder, or in one that is left out, counts as that folder's.
        """

        @cache
        def window_in(folder: str) -> Window:
            with suppress(OSError):
                at = os.lstat(f"{self.root}/{folder}").st_ctime
                return (at, at) if at >= heard[0] - LAG else heard
            return window_in(folder.rpartition("/")[0]) if folder else heard

        noted: set[str] = set()
        for whole in (path[len(self.root) + 1 :] for path in changed):
            if path := self.snapshot.nearest_known(whole):
                window = window_in(path.rpartition("/")[0]) if path == whole else heard
                self.windows[path] = self.windows.get(path, (window,))[0], window
                noted.add(path)
        return noted

    def windows_of(self, path: str) -> tuple[Window, Window] | None:
        """Returns the windows of a path, or else of the nearest folder above it that has any."""
        while path and path not in self.windows:
            path = path.rpartition("/")[0]
        return self.windows.get(path)
