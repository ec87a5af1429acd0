"""Finds every folder of a tree that may hold a repository, for one `stat` a folder.

A folder's change time moves whenever a name in it comes or goes, and no program can set it. So an
index of those times says which folders need listing again. Files are never looked at.
"""

import hashlib
import marshal
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

from ... import paths
from . import files

# In lower case, since a file system may ignore case.
_MARKS = frozenset((".git", "head"))
# A folder this fresh could change again within one tick of its file system's clock.
_TICK_NS = 2_000_000_000
_UNSETTLED = 0
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR


class FolderIndex:
    def __init__(self, root: Path, state: Path) -> None:
        self._root = root
        self._file = state / f"folders-{hashlib.sha256(bytes(root)).hexdigest()[:16]}"
        # By path from the root, parents first.
        self._stamps: dict[str, int] = {}
        self._marked: set[str] = set()
        with suppress(OSError, EOFError, ValueError, TypeError):
            self._stamps, self._marked = marshal.loads(self._file.read_bytes())
        self._stamps.setdefault(".", _UNSETTLED)

    def marked(self, *, unlock: bool) -> list[Path]:
        """Includes each folder that is too deep to look into.

        With `unlock`, a changed folder that its owner cannot list is opened to the owner.
        """
        try:
            if unlock:
                files.grant_owner(self._root, _LISTABLE)
            root = os.open(self._root, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return []
        try:
            if self._refresh(root, unlock):
                with suppress(OSError):  # Without the index, the next run lists everything.
                    paths.write_private(self._file, marshal.dumps((self._stamps, self._marked)))
        finally:
            os.close(root)
        return [self._root / name for name in self._marked]

    def _refresh(self, root: int, unlock: bool) -> bool:
        changed = False
        ahead = list(self._stamps.items())
        for name, stamp in ahead:
            try:
                # A folder that has gone may have left a link, which is no way to its children.
                orphan = changed and (name.rpartition("/")[0] or ".") not in self._stamps
                found = None if orphan else os.lstat(name, dir_fd=root)
            except OSError:
                found = None
            if not found or _stamp(found) != stamp:
                changed = True
                ahead += ((new, _UNSETTLED) for new in self._revisit(name, found, unlock))
        return changed

    def _revisit(self, name: str, found: os.stat_result | None, unlock: bool) -> list[str]:
        self._marked.discard(name)
        if not found or not stat.S_ISDIR(found.st_mode):
            self._stamps.pop(name, None)
            return []
        if unlock and found.st_mode & _LISTABLE != _LISTABLE:
            with suppress(OSError):
                files.grant_owner(self._root / name, _LISTABLE)
        lasting = found.st_ctime_ns < time.time_ns() - _TICK_NS
        self._stamps[name] = _stamp(found) if lasting else _UNSETTLED
        return self._list(name)

    def _list(self, name: str) -> list[str]:
        """Notes whether the folder is marked. Returns its subfolders that are new."""
        if files.is_too_deep(f"{self._root}/{name}".replace("/./", "/")):
            self._marked.add(name)
            return []
        with suppress(OSError), os.scandir(f"{self._root}/{name}") as listing:
            entries = list(listing)
            if not _MARKS.isdisjoint([entry.name.lower() for entry in entries]):
                self._marked.add(name)
            inner = [f"{name}/{e.name}" for e in entries if e.is_dir(follow_symlinks=False)]
            return [path for path in inner if path not in self._stamps]
        return []


def _stamp(folder: os.stat_result) -> int:
    return folder.st_ctime_ns | folder.st_ino << 64
