"""Checks that a batch starts from what this end has, before anything is changed."""

import errno
import stat
from collections.abc import Sequence
from contextlib import suppress

from . import index, wire
from .cursor import TreeCursors, lstat_or_none, matches
from .guard import PathGuard
from .index import TreeIndex
from .receiver import StagedChange


class StaleBase(Exception):
    """Says that a batch does not fit what this end has, and that nothing was changed."""

    def __init__(self, unsent: Sequence[bytes] = ()) -> None:
        self.unsent = unsent
        """The absolute paths at which the sender should first learn of this end's changes."""


def check_folders(cursors: TreeCursors, changes: list[StagedChange]) -> None:
    """Raises StaleBase if a folder is in the way of a change, or has been removed here."""
    if unsent := [each for each in changes if _is_obstructed(cursors, each)]:
        raise StaleBase([each.tree.base + each.path for each in unsent])


def check_deltas(cursors: TreeCursors, guard: PathGuard, changes: list[StagedChange]) -> None:
    """Raises StaleBase unless each MOVE and PATCH starts from what its sender believes is here."""
    moves = {(each.tree, each.path): each.payload for each in changes if each.kind == wire.MOVE}
    for change in changes:
        tree, path = change.tree, change.path
        if change.kind == wire.MOVE:
            folder, _, name = path.rpartition(b"/")
            in_the_way = cursors.state(tree, _before(moves, tree, folder) + b"/" + name)
            ends = path, change.payload
            if (
                (in_the_way and stat.S_ISDIR(in_the_way.st_mode))
                or any(guard.covers(tree, at) or guard.lies_below(tree, at) for at in ends)
                or not _is_as_known(cursors, tree, change.payload)
            ):
                raise StaleBase
        elif change.kind == wire.PATCH:
            found = cursors.state(tree, before := _before(moves, tree, path))
            is_file = found and stat.S_ISREG(found.st_mode) and found.st_nlink == 1
            if not (is_file and _is_as_known(cursors, tree, before)):
                raise StaleBase


def _is_obstructed(cursors: TreeCursors, change: StagedChange) -> bool:
    tree, (folder, _, name) = change.tree, change.path.rpartition(b"/")
    if change.kind == wire.REMOVE or (children := tree.children(folder)) is None:
        return False
    try:
        found = lstat_or_none(cursors.locate(tree, change.path, to_write=False)[0], name)
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
    if found and stat.S_ISDIR(found.st_mode):
        return change.kind != wire.FOLDER  # It may hold files that would keep it from going.
    return name in children and children[name].children is not None


def _is_as_known(cursors: TreeCursors, tree: TreeIndex, path: bytes) -> bool:
    with suppress(OSError):
        fd, name, children = cursors.locate(tree, path, to_write=False)
        return name in children and matches(tree, children[name], fd, name)
    return False


def _before(moves: dict[tuple[TreeIndex, bytes], bytes], tree: TreeIndex, path: bytes) -> bytes:
    """Returns the path that something has before a batch's moves."""
    for above in index.ancestors(path):
        if old := moves.get((tree, above)):
            return old + path[len(above) :]
    return path
