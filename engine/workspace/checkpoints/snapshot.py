"""Remembers the workspace's files as the last checkpoint found them, and compares the disk."""

import hashlib
import marshal
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from ...util import paths
from ..exclusions import REBUILDABLE, is_git, is_marked_rebuildable
from ..nofollow import is_too_deep, open_folder, settled_time
from .changes import ROOT, FileChange, FileState, unread_id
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
    return paths.checkpoints_dir() / "snapshots" / hashlib.sha256(bytes(workspace)).hexdigest()[:32]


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
        paths.write_private(file, marshal.dumps((_VERSION, self.folders)))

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
                scan = _Scan(folder, names, deep, deep or folder in listed, found, left_out)
                with suppress(OSError):  # It is closed, or has gone, as its parent will show.
                    waiting += ((inner, True) for inner in self._scan(scan))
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

    def _scan(self, scan: "_Scan") -> list[str]:
        """Compares names in one folder, and returns the subfolders to compare whole."""
        known, inner = self.folders.get(scan.folder, {}), list[str]()
        fd = open_folder(f"{self._root}/{scan.folder}", os.O_RDONLY, self._root)
        try:
            for name in known.keys() | os.listdir(fd) | scan.named if scan.listed else scan.named:
                old = known.get(name)
                try:
                    found = os.lstat(name, dir_fd=fd)
                except FileNotFoundError:
                    found = None
                holds = old and found and (found.st_ino, found.st_ctime_ns) == old[3:]
                if holds and name not in scan.named and not self._excluded:
                    continue
                path = _join(scan.folder, name)
                if self._is_left_out(path, name, found, fd):
                    scan.left_out.update([path] * (name in scan.named))
                    found = None
                elif holds and name not in scan.named:
                    continue
                new = found and self._state(path, name, found, fd)
                if new and stat.S_ISDIR(new[MODE]):
                    is_due = scan.deep or name in scan.named or path not in self.folders
                    if is_due and path != ROOT:
                        inner.append(path)
                elif path in self.folders:
                    scan.found.update((each.path, each) for each in self._removal_below(path))
                if new != old or (new and stat.S_ISREG(new[MODE])):
                    scan.found[path] = Difference(path, old, new, found if new else None)
        finally:
            os.close(fd)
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


class _Scan(NamedTuple):
    """Says what to compare in one folder, and where the results go."""

    folder: str
    named: set[str]
    deep: bool
    listed: bool
    found: dict[str, Difference]
    left_out: set[str]


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
