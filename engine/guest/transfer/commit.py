"""Puts a staged batch in place, with the writes that an ordinary program would make.

The volume's version wins where both ends have changed a path: the guest leaves such a path as it
is, and the host replaces it. Neither end removes anything that the other has not seen.
"""

import errno
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ..nofollow import OPEN_READ, change_mode, closing_fd
from . import bases, index, replacement, wire
from .cursor import TreeCursors, lstat_or_none, matches
from .guard import PathGuard
from .index import INODE, Children, IndexEntry, TreeIndex
from .moves import BatchMoves
from .receiver import (
    CREATE,
    BatchReceiver,
    StagedChange,
    make_folder,
    make_link,
    set_state,
    write_all,
)
from .wire import ProtocolViolation

# These fail the batch. Any other error concerns one path, such as a name that a disk forbids.
DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENOMEM
# The longest tick of the clock that a kernel stamps files by, in seconds.
_TICK = 0.01


class BatchCommit:
    def __init__(self, batch: BatchReceiver, staging: int, guard: PathGuard) -> None:
        self.changed: list[tuple[TreeIndex, bytes]] = []
        self.new_folders: list[tuple[TreeIndex, bytes]] = []
        self.failed: set[tuple[TreeIndex, bytes]] = set()
        """The paths at which this end differs from what the sender believes."""
        self.growth = 0
        """The number of entries that the indexes have gained."""
        self._batch, self._staging, self._guard = batch, staging, guard
        self._cursors = TreeCursors()
        self._moves = BatchMoves(self._cursors, staging)
        self._leaves: deque[StagedChange] = deque()
        self._to_finish: dict[tuple[TreeIndex, bytes], StagedChange] = {}

    def run(self, *, check_folders: bool = False) -> None:
        """Raises StaleBase, or OSError for a fault of the disk.

        With `check_folders`, a folder that is in the way or has been removed here is stale too.
        """
        changes = [*filter(self._is_allowed, self._split_where_guarded())]
        self._leaves += (c for c in changes if c.kind in (wire.FILE, wire.PATCH, wire.LINK))
        fold = self._guard.fold
        made = {(each.tree, fold(each.path)): each for each in changes if each.kind != wire.REMOVE}
        removals = (each for each in changes if each.kind == wire.REMOVE)
        successors = {each: made.get((each.tree, fold(each.path))) for each in removals}
        try:
            if check_folders:
                bases.check_folders(self._cursors, changes)
            bases.check_deltas(self._cursors, self._guard, changes)
            self._moves.detach([each for each in changes if each.kind == wire.MOVE])
            for change in changes:
                if change.kind == wire.FOLDER:
                    self._attempt(self._put_folder, [change])
                elif change.kind == wire.MOVE:
                    self._attempt(self._attach, [change])
                elif (successor := successors.get(change)) and (
                    # A file is left for its successor to replace in one step.
                    successor.path != change.path or change.tree.children(change.path) is not None
                ):
                    self._attempt(self._remove, [change])
            self._attempt(self._put_leaf, sorted(self._leaves, key=_git_order))
            # Git removes a loose object or ref only once it is packed, and so must this.
            self._attempt(self._remove, (each for each in successors if not successors[each]))
            deepest_first = sorted(self._to_finish.values(), key=lambda c: c.path, reverse=True)
            self._attempt(self._finish_folder, deepest_first)
        finally:
            self._moves.put_back()
            self._cursors.close()
        if self._batch.is_racy:
            time.sleep(_TICK)

    def _split_where_guarded(self) -> Iterator[StagedChange]:
        """Yields the batch's changes, with one for each file whose path must be checked."""
        for change in self._batch.changes:
            yield change
            if change.files and self._guard.lies_below(change.tree, change.path):
                yield from change.split()

    def _is_allowed(self, change: StagedChange) -> bool:
        tree, path = change.tree, change.path
        if path == tree.top:
            is_folder = tree.children(path) is not None
            if change.kind not in ((wire.FOLDER,) if is_folder else (wire.FILE, wire.PATCH)):
                raise ProtocolViolation("a record would replace the top of a tree")
        if change.kind == wire.MOVE and change.payload == tree.top:
            raise ProtocolViolation("a record would move the top of a tree")
        if is_guarded := self._guard.covers(tree, path):
            self._fail(change, "it is excluded")
        return not is_guarded

    def _attach(self, change: StagedChange) -> None:
        fd, name, children = self._cursors.locate(change.tree, change.path)
        self._clear(change, fd, name, children)
        children[name] = self._moves.attach(change, fd, name)
        self.changed += (change.tree, change.payload), (change.tree, change.path)

    def _put_folder(self, change: StagedChange) -> None:
        tree = change.tree
        fd, name, children = self._cursors.locate(tree, change.path, to_write=False)
        known, found = children.get(name), lstat_or_none(fd, name)
        is_known = bool(known and known.children is not None)
        if found and stat.S_ISDIR(found.st_mode):
            if not is_known:  # Both ends have made it.
                children[name] = IndexEntry(tree.stamp(found), children={})
                self.new_folders.append((tree, change.path))
        else:
            fd = self._cursors.locate(tree, change.path)[0]
            self._clear(change, fd, name, children)
            self._enter(change, children, self._make_folder(change, fd, name))
            self.new_folders.append((tree, change.path))
        self._leaves.extendleft(change.split())  # A later record for one of them must win.
        self._to_finish[tree, change.path] = change

    def _make_folder(self, change: StagedChange, folder: int, name: bytes) -> IndexEntry:
        """Makes a folder, by a rename if it is staged with its files on the same disk."""
        tree = change.tree
        if files := change.files:
            with suppress(OSError):
                os.rename(change.staged, name, src_dir_fd=self._staging, dst_dir_fd=folder)
                change.files = None
        if not files or change.files:
            return make_folder(tree, folder, name)
        self.growth += len(files)
        self.changed += ((tree, change.path + b"/" + each) for each in files)
        return IndexEntry(tree.stamp(os.lstat(name, dir_fd=folder)), children=files)

    def _finish_folder(self, change: StagedChange) -> None:
        tree, path = change.tree, change.path
        fd, name, children = self._cursors.locate(tree, path, to_write=False)
        found, entry = os.lstat(name, dir_fd=fd), children.get(name)
        if not (entry and stat.S_ISDIR(found.st_mode)):
            return
        if (mode := found.st_mode & ~0o1777 | change.mode) != found.st_mode:
            change_mode(fd, os.fsdecode(name), mode)
            self.changed.append((tree, path))
        if found.st_mtime_ns != change.modified:
            os.utime(name, ns=(change.modified, change.modified), dir_fd=fd, follow_symlinks=False)
        found = os.lstat(name, dir_fd=fd)
        if tree.is_guest and found.st_ino != entry.stamp[INODE]:
            raise OSError(errno.EBUSY, wire.CONFLICT)
        entry.stamp = tree.stamp(found)

    def _put_leaf(self, change: StagedChange) -> None:
        tree = change.tree
        is_in_place = change.kind == wire.PATCH or change.path == tree.top  # A mount may hold it.
        fd, name, children = self._cursors.locate(tree, change.path, to_write=not is_in_place)
        if is_in_place:
            entry = self._write_in_place(change, fd, name, children.get(name))
        elif change.kind == wire.LINK:
            self._clear(change, fd, name, children)
            entry = make_link(change, fd, name)
        else:
            self._clear_folder(change, fd, name, children)
            entry = self._rename_in(change, fd, name, children.get(name))
        self._enter(change, children, entry)

    def _rename_in(
        self, change: StagedChange, folder: int, name: bytes, known: IndexEntry | None
    ) -> IndexEntry:
        try:
            if change.tree.is_in_use:
                replacement.replace(change, known, self._staging, folder, name)
            else:
                os.rename(change.staged, name, src_dir_fd=self._staging, dst_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV or change.tree.is_in_use:
                raise
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            os.close(os.open(name, CREATE, 0o600, dir_fd=folder))
            return self._write_in_place(change, folder, name, None)
        entry = IndexEntry(change.stamp, change.digests)
        if change.tree.is_guest:
            # Only the change time is taken anew, since the command may be writing already.
            with suppress(FileNotFoundError):
                entry.stamp = *change.stamp[:4], os.lstat(name, dir_fd=folder).st_ctime_ns
        return entry

    def _write_in_place(
        self, change: StagedChange, folder: int, name: bytes, known: IndexEntry | None
    ) -> IndexEntry:
        if is_in_use := change.tree.is_in_use:
            replacement.check(change.tree, known, folder, name)
        mode, rights = os.lstat(name, dir_fd=folder).st_mode, stat.S_IRUSR | stat.S_IWUSR
        if mode & rights != rights:
            change_mode(folder, os.fsdecode(name), stat.S_IFREG | mode & 0o777 | rights)
        os.chmod(change.staged, stat.S_IRUSR, dir_fd=self._staging)
        with (
            closing_fd(os.open(change.staged, OPEN_READ, dir_fd=self._staging)) as staged,
            closing_fd(os.open(name, OPEN_READ | os.O_RDWR, dir_fd=folder)) as fd,
        ):
            if is_in_use:
                replacement.lock(known, fd)
            if change.kind == wire.FILE and sum(n for _, n in change.extents) < change.size:
                os.ftruncate(fd, 0)
            for offset, length in change.extents:
                write_all(fd, os.pread(staged, length, offset), offset)
            os.ftruncate(fd, change.size)
            found = set_state(fd, change.mode, change.modified)
        self._batch.is_racy |= found.st_mtime_ns == found.st_ctime_ns
        return IndexEntry(change.tree.stamp(found), change.digests)

    def _enter(self, change: StagedChange, children: Children, entry: IndexEntry) -> None:
        self.growth += (name := change.path.rpartition(b"/")[2]) not in children
        children[name] = entry
        self.changed.append((change.tree, change.path))

    def _clear(self, change: StagedChange, fd: int, name: bytes, children: Children) -> None:
        """Frees a name for a new entry, whose making fails if the command takes the name first."""
        self._clear_folder(change, fd, name, children)
        if not change.tree.is_in_use:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=fd)
        elif known := children.get(name):
            replacement.remove(change.tree, known, self._staging, fd, name)
        else:
            replacement.check(change.tree, None, fd, name)

    def _clear_folder(self, change: StagedChange, fd: int, name: bytes, children: Children) -> None:
        """Removes the folder that the index has at a name, if it has one."""
        if (known := children.get(name)) and known.children is not None:
            if change.tree.is_in_use:
                replacement.check(change.tree, known, fd, name)
            self._remove(change)

    def _remove(self, change: StagedChange) -> None:
        """Removes what both ends know at a path. What is new or changed here stays."""
        tree = change.tree
        if not (top := tree.find(change.path)):
            return
        self.changed.append((tree, change.path))
        for path, entry in reversed([*index.walk(change.path, top)]):
            if self._guard.covers(tree, path):
                continue
            try:
                fd, name, children = self._cursors.locate(tree, path)
                if not lstat_or_none(fd, name):
                    pass
                elif entry.children is not None:
                    os.rmdir(name, dir_fd=fd)
                elif tree.is_in_use:
                    replacement.remove(tree, entry, self._staging, fd, name)
                elif tree.is_guest or matches(tree, entry, fd, name):
                    os.unlink(name, dir_fd=fd)
                else:
                    continue
            except OSError as error:
                if error.errno in DISK_FAULTS:
                    raise
                continue
            del children[name]
            self.growth -= 1
        if not tree.find(change.path):
            return
        if tree.is_guest:
            raise OSError(errno.EBUSY, wire.CONFLICT)
        if not self._guard.lies_below(tree, change.path):
            _, name, children = self._cursors.locate(tree, change.path, to_write=False)
            del children[name]  # The next push sends what is left as new.

    def _attempt(self, step: Callable[[StagedChange], None], each: Iterable[StagedChange]) -> None:
        for change in each:
            try:
                step(change)
            except OSError as error:
                if error.errno in DISK_FAULTS:
                    raise
                self._fail(change, error.strerror or "")

    def _fail(self, change: StagedChange, reason: str) -> None:
        tree, path = change.tree, change.path
        if self.failed.isdisjoint([(tree, path), (tree, path.rpartition(b"/")[0])]):
            self._batch.skip(tree, path, reason.encode())
        self.failed.add((tree, path))


def _git_order(change: StagedChange) -> tuple[bool, bool]:
    """Sorts git's objects before what may name them, and a pack before its index."""
    return b"/objects/" not in change.path, change.path.endswith(b".idx")
