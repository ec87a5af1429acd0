"""Gives undo access to a workspace that a sandbox may be changing. It follows no link."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from ...guest.exclusions import is_whiteout
from ...guest.nofollow import change_mode, open_as_owner, open_folder
from ...util.errors import CrenelError
from ..checkpoints.changes import ROOT, FileState, unread_id
from ..checkpoints.history import History
from ..checkpoints.store import FILE_LIMIT
from ..isolated.layers.host_writes import prepare_to_write

_TO_READ, _TO_WRITE = stat.S_IRUSR | stat.S_IXUSR, stat.S_IRWXU
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# What the way to a path gives if one of its folders is missing, or is a file or a link.
_NO_WAY = errno.ENOENT, errno.ENOTDIR, errno.ELOOP


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or ROOT


def child_of(folder: str, name: str) -> str:
    return name if folder == ROOT else f"{folder}/{name}"


class WorkspaceAccess:
    """Reads and locates paths. Until the `with` ends, it opens folders that the command closed."""

    def __init__(self, history: History, *, writing: bool = False) -> None:
        self._workspace, self._copies = history.workspace, history.copies()
        self._history = history
        self._rights = _TO_WRITE if writing else _TO_READ
        self._writes_to_copy = writing and bool(history.origin)
        self._user = os.geteuid()
        self._current: tuple[str, int] | None = None
        self._listed: dict[str, set[str]] = {}
        self.modes: dict[str, int] = {}
        """The modes that folders get at the end."""

    def __enter__(self) -> Self:
        workspace = self._workspace
        if not workspace.is_dir() and self._history.origin:
            raise CrenelError(f"the copy of run {self._history.run_id[:8]} is no longer kept")
        if not workspace.is_dir() or workspace.resolve() != workspace:
            raise CrenelError(
                f"the run's folder {workspace} has gone. Move it back, or make an empty one there"
            )
        mounted = prepare_to_write(workspace) if self._writes_to_copy else None
        self._outer, self._name = (
            (open_folder(workspace.parent), workspace.name) if mounted is None else (mounted, ".")
        )
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for path in sorted(self.modes, key=lambda path: (path != ROOT, path), reverse=True):
                with suppress(OSError):  # It has gone, or is another user's.
                    change_mode(*self.locate(path), self.modes[path])
        finally:
            self.leave()
            os.close(self._outer)

    def locate(self, path: str) -> tuple[int, str]:
        """Returns a descriptor of the path's folder, good until the next call, and its name."""
        if path == ROOT:
            return self._outer, self._name
        folder, _, name = path.rpartition("/")
        return self.enter(folder or ROOT), name

    def enter(self, folder: str) -> int:
        """Returns a descriptor of a folder, good until the next call."""
        if self._current and self._current[0] == folder:
            return self._current[1]
        self.leave()
        path, fd = ROOT, self._open(self._outer, self._name, ROOT, folder)
        for name in folder.split("/") if folder != ROOT else ():
            path, outer = child_of(path, name), fd
            try:
                fd = self._open(outer, name, path, folder)
            finally:
                os.close(outer)
        self._current = folder, fd
        return fd

    def leave(self) -> None:
        if self._current:
            os.close(self._current[1])
            self._current = None

    def names(self, folder: str) -> list[str]:
        """Lists a folder. One that is not there is empty."""
        try:
            return os.listdir(self.enter(folder))
        except OSError as error:
            if error.errno in _NO_WAY:
                return []
            raise

    def had(self, path: str) -> bool:
        """Says whether a path was there, in this very case, when its folder was first asked of."""
        if (folder := parent_of(path)) not in self._listed:
            self._listed[folder] = set(self.names(folder))
        return path.rpartition("/")[2] in self._listed[folder]

    def state(self, path: str, known: Iterable[FileState | None] = ()) -> FileState | None:
        """Returns what is there. A file is not read if it is large, or a `known` unread one."""
        try:
            folder, name = self.locate(path)
            found = os.lstat(name, dir_fd=folder)
        except OSError as error:
            if error.errno in _NO_WAY:
                return None
            raise
        if is_whiteout(found):
            return None
        if stat.S_ISLNK(found.st_mode):
            return FileState(found.st_mode, os.readlink(name, dir_fd=folder))
        if stat.S_ISDIR(found.st_mode):
            return FileState(self.modes.get(path, found.st_mode))
        if not stat.S_ISREG(found.st_mode):
            return FileState(found.st_mode)
        content, ids = unread_id(found), {each.content for each in known if each}
        if content not in ids:
            content = self._copies.get(content, content)
        if content in ids or found.st_size > FILE_LIMIT:
            return FileState(found.st_mode, content, found.st_size)
        data = self.read(path)
        return FileState(found.st_mode, hashlib.sha256(data).hexdigest(), len(data))

    def read(self, path: str) -> bytes:
        with open_as_owner(*self.locate(path)) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, FILE_LIMIT) + 1)

    def may_write_in(self, folder: str) -> bool:
        fd = self.enter(folder)
        return os.fstat(fd).st_uid == self._user or os.access(".", os.W_OK, dir_fd=fd)

    def _open(self, outer: int, name: str, path: str, goal: str) -> int:
        if self._user:
            rights = self._rights if path == goal else _TO_READ
            found = os.lstat(name, dir_fd=outer)
            is_closed = stat.S_ISDIR(found.st_mode) and found.st_mode & rights != rights
            if is_closed and found.st_uid == self._user:
                self.modes.setdefault(path, found.st_mode)
                change_mode(outer, name, found.st_mode | rights)
        return os.open(name, _FOLDER, dir_fd=outer)
