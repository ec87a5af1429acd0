"""Moves the folders and big files that a batch renames, by way of the staging folder."""

import os
import stat
from contextlib import suppress

from ..nofollow import change_mode
from .bases import StaleBase
from .cursor import TreeCursors
from .index import IndexEntry
from .receiver import StagedChange


class BatchMoves:
    def __init__(self, cursors: TreeCursors, staging: int) -> None:
        self._cursors, self._staging = cursors, staging
        self._detached: dict[StagedChange, IndexEntry] = {}

    def detach(self, moves: list[StagedChange]) -> None:
        """Takes all that moves out of the trees first, so that the moves may form a circle."""
        for number, change in enumerate(sorted(moves, key=lambda c: c.payload, reverse=True)):
            change.staged = b"moved-%d" % number
            try:
                fd, name, children = self._cursors.locate(change.tree, change.payload)
                _rename(fd, name, self._staging, change.staged)
            except OSError:
                raise StaleBase from None
            self._detached[change] = children.pop(name)

    def attach(self, change: StagedChange, folder: int, name: bytes) -> IndexEntry:
        """Gives something that was taken out its new name, and returns its entry."""
        _rename(self._staging, change.staged, folder, name)
        return self._detached.pop(change)

    def put_back(self) -> None:
        """Returns to its old path whatever has not reached its new one."""
        for change, entry in reversed(self._detached.items()):
            with suppress(OSError):
                fd, name, children = self._cursors.locate(change.tree, change.payload)
                if name not in children:
                    _rename(self._staging, change.staged, fd, name)
                    children[name] = entry


def _rename(old: int, name: bytes, new: int, to: bytes) -> None:
    """Renames a file or folder. A folder must be writable for that, since its `..` changes."""
    mode = os.lstat(name, dir_fd=old).st_mode
    if not (stat.S_ISDIR(mode) and not mode & stat.S_IWUSR):
        os.rename(name, to, src_dir_fd=old, dst_dir_fd=new)
        return
    change_mode(old, os.fsdecode(name), mode | stat.S_IWUSR)
    try:
        os.rename(name, to, src_dir_fd=old, dst_dir_fd=new)
        old, name = new, to
    finally:
        change_mode(old, os.fsdecode(name), mode)
