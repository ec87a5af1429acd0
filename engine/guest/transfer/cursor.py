"""Opens the folders of a tree one name at a time, so that no link is followed at any depth."""

import errno
import os
import stat
from contextlib import suppress

from ..nofollow import change_mode, open_as_owner, open_folder
from .index import INODE, MODE, MODIFIED, SIZE, Children, IndexEntry, TreeIndex, read_digests

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR
_MOST_OPEN = 64


class _OpenFolder:
    def __init__(self, path: bytes, fd: int) -> None:
        self.path, self.fd = path, fd
        self.found = os.fstat(fd)
        self.mode = self.real_mode = stat.S_IMODE(self.found.st_mode)
        self.children: Children | None = None

    def close(self) -> None:
        with suppress(OSError):
            # A mode that the command has set meanwhile stays.
            if self.real_mode != self.mode == stat.S_IMODE(os.fstat(self.fd).st_mode):
                os.fchmod(self.fd, self.real_mode)
        os.close(self.fd)


class FolderCursor:
    """Keeps one folder open, with those just above it.

    While it is in a folder that is closed to its owner, the owner has the rights that are needed.
    The host's read-only trees are the user's own files, and are left as they are.
    """

    def __init__(self, tree: TreeIndex) -> None:
        self._tree, self._base = tree, os.fsdecode(tree.base)
        self.may_grant = tree.is_guest or tree.writable
        self._open: list[_OpenFolder] = []

    def open(self, path: bytes, *, to_write: bool = False) -> int:
        """Returns a folder's descriptor, which lasts until the next call."""
        held = self._open
        if not held or held[-1].path != path:
            while held and not (path + b"/").startswith(held[-1].path + b"/"):
                held.pop().close()
            if not held:
                held.append(_OpenFolder(b"", open_folder(self._base)))
            for name in path[len(held[-1].path) :].split(b"/")[1:]:
                self._enter(name)
        if to_write and path:
            self._grant(stat.S_IRWXU)
        return held[-1].fd

    def open_known(self, path: bytes, *, to_write: bool = False) -> tuple[int, Children]:
        """Opens a folder that the index has, and returns its entries too."""
        held = self._open
        children = held[-1].children if held and held[-1].path == path else None
        if children is None and (children := self._tree.children(path)) is None:
            raise OSError(errno.ENOENT, "its folder is missing")
        fd = self.open(path, to_write=to_write)
        held[-1].children = children
        return fd, children

    def state(self) -> tuple[int, os.stat_result]:
        """Returns the open folder's mode without the rights granted here, and its other state."""
        return self._open[-1].real_mode, self._open[-1].found

    def close(self) -> None:
        while self._open:
            self._open.pop().close()

    def _enter(self, name: bytes) -> None:
        outer, real_mode = self._open[-1], None
        try:
            fd = os.open(name, _FOLDER, dir_fd=outer.fd)
        except PermissionError:
            real_mode = os.lstat(name, dir_fd=outer.fd).st_mode
            if not (self.may_grant and stat.S_ISDIR(real_mode)):
                raise
            change_mode(outer.fd, os.fsdecode(name), real_mode | _LISTABLE)
            fd = os.open(name, _FOLDER, dir_fd=outer.fd)
        self._open.append(folder := _OpenFolder(outer.path + b"/" + name, fd))
        if real_mode is not None:
            folder.real_mode = stat.S_IMODE(real_mode)
        if len(self._open) > _MOST_OPEN:
            self._open.pop(0).close()
        self._grant(_LISTABLE)

    def _grant(self, rights: int) -> None:
        folder = self._open[-1]
        is_closed = folder.mode & rights != rights
        if is_closed and self.may_grant and folder.found.st_uid == os.geteuid():
            os.fchmod(folder.fd, folder.mode | rights)
            folder.mode |= rights


class TreeCursors:
    """Keeps a cursor for each tree that a batch changes."""

    def __init__(self) -> None:
        self._cursors: dict[TreeIndex, FolderCursor] = {}

    def locate(
        self, tree: TreeIndex, path: bytes, *, to_write: bool = True
    ) -> tuple[int, bytes, Children]:
        """Opens the folder of a path, and returns it with the name and the folder's entries."""
        folder, _, name = path.rpartition(b"/")
        if not (cursor := self._cursors.get(tree)):
            cursor = self._cursors[tree] = FolderCursor(tree)
        fd, children = cursor.open_known(folder, to_write=to_write)
        return fd, name, children

    def state(self, tree: TreeIndex, path: bytes) -> os.stat_result | None:
        """Returns what is at a path, or None if nothing can be found there."""
        with suppress(OSError):
            return lstat_or_none(*self.locate(tree, path, to_write=False)[:2])
        return None

    def close(self) -> None:
        for cursor in self._cursors.values():
            cursor.close()


def matches(tree: TreeIndex, known: IndexEntry | None, folder: int, name: bytes) -> bool:
    """Says whether a name is still as the index has it. A folder's content does not count."""
    found = lstat_or_none(folder, name)
    if not (known and found):
        return not (known or found)
    stamp = tree.stamp(found)
    if known.children is not None:
        return stat.S_ISDIR(found.st_mode) and stamp[INODE] == known.stamp[INODE]
    if stamp[: MODIFIED + 1] != known.stamp[: MODIFIED + 1]:
        return False
    if stamp == known.stamp and known.is_settled:
        return True
    if stat.S_ISLNK(stamp[MODE]):
        return os.readlink(name, dir_fd=folder) == known.digests
    with open_as_owner(folder, os.fsdecode(name)) as file:
        return read_digests(file.fileno(), stamp[SIZE]) == known.digests


def lstat_or_none(folder: int, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def list_names(folder: int) -> list[bytes]:
    names = os.listdir(folder)
    return os.fsencode("/".join(names)).split(b"/") if names else []
