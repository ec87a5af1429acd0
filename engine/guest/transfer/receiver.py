"""Reads a batch, checks every record, and stages the content of its files.

Nothing in a tree changes until the batch is whole, except in a tree that is being sent for the
first time, which nothing uses yet.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from . import index, wire
from .cursor import FolderCursor
from .index import Children, IndexEntry, Stamp, TreeIndex
from .wire import BLOCK_SIZE, BatchFailed, ProtocolViolation, Wire

CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Each name and each block counts as at least one page of the disk.
_PAGE = 4096
# A path that lacks its first slash, or has a null byte, an empty name, a `.` or a `..`.
_MALFORMED = re.compile(rb"\A[^/]|\0|/\.{0,2}(?:/|\Z)")
_LARGEST_FILE = 1 << 62


class StagedChange:
    """Holds one record of a batch, other than a block."""

    __slots__ = (
        *("digests", "extents", "kind", "mode", "modified", "path"),
        *("payload", "size", "staged", "stamp", "tree"),
    )

    def __init__(self, tree: TreeIndex, record: wire.TransferRecord) -> None:
        self.kind, _, mode, self.modified, self.size, path, payload = record
        payload = b"" if self.kind == wire.FILE else payload
        if len(payload) > wire.PATH_LIMIT or self.size > _LARGEST_FILE:
            raise ProtocolViolation("a record is too large")
        self.tree, self.path, self.payload = tree, _checked(tree, path), bytes(payload)
        self.mode = mode & (0o1777 if self.kind == wire.FOLDER else 0o777)
        if self.kind == wire.MOVE:
            self.payload = _checked(tree, self.payload)
        elif self.kind == wire.LINK and (not payload or b"\0" in self.payload):
            raise ProtocolViolation("a link's text is malformed")
        self.staged = b""
        """The name in the staging folder of a file's blocks, or of what is being moved."""
        self.stamp: Stamp = 0, 0, 0, 0, 0
        self.extents: list[tuple[int, int]] = []
        """The offset and length of each block that came."""
        self.digests = b""

    def end(self) -> int:
        """Returns the offset after the last block that came."""
        return sum(self.extents[-1]) if self.extents else 0


class BatchReceiver:
    """Reads one batch."""

    def __init__(self, trees: Sequence[TreeIndex], staging: int) -> None:
        self.changes: list[StagedChange] = []
        self.skipped: list[wire.SkippedPath] = []
        self.unwritten_bytes = 0
        """The room that the batch needs besides what is staged."""
        self.is_racy = False
        """Whether a file has the time of the clock's present tick, as a further write would."""
        self._trees, self._staging = trees, staging
        self._new = {t: FolderCursor(t) for t in trees if t.is_guest and not t.find(t.top)}
        self._file: StagedChange | None = None
        self._fd = -1
        self._digests: list[bytes] = []
        self._into: Children | None = None
        """The entries of the open file's folder, if that file is being written in its place."""

    def read(self, link: Wire, first: tuple[int, bytearray] | None = None) -> None:
        """Reads to the batch's end, and leaves it to the caller to answer if all went well.

        Raises BatchFailed if the sender gives up, or the OSError for which the batch was refused.
        """
        records = link.records(first)
        try:
            for record in records:
                if record[0] == wire.BLOCK:
                    self._take_block(record[3], record[6])
                    continue
                if self._file:
                    self._finish_file()
                self._take(record)
            self._finish_file()
        except BatchFailed:
            link.fail("given up")
            raise
        except OSError as error:
            link.fail(describe(error))
            _discard(records)
            raise
        finally:
            if self._file:
                os.close(self._fd)
            for cursor in self._new.values():
                cursor.close()

    def charge(self, size: int, path: bytes = b"") -> None:
        """Is called before each name and block takes room. It may raise OSError to refuse."""

    def skip(self, tree: TreeIndex, path: bytes, reason: bytes) -> None:
        if len(self.skipped) < wire.SKIPPED_LIMIT:
            self.skipped.append((tree.number, path[len(tree.top) :], reason[: wire.REASON_LIMIT]))

    def _take(self, record: wire.TransferRecord) -> None:
        kind, number = record[:2]
        if kind > wire.SKIPPED or number >= len(self._trees):
            raise ProtocolViolation("a record names no known kind or tree")
        cursor = self._new.get(tree := self._trees[number])
        if cursor and kind == wire.FILE and len(record[6]) == record[4]:
            _create_small_file(tree, cursor, record)
            return
        change = StagedChange(tree, record)
        if not (tree.is_guest or tree.writable):
            raise ProtocolViolation("a record names a read-only tree")
        if kind == wire.SKIPPED:
            self.skip(tree, change.path, change.payload)
            return
        self.charge(0 if kind == wire.REMOVE else _PAGE, change.path + change.payload)
        if cursor:
            self._create(change, cursor)
        else:
            self._stage(change)
        if kind == wire.FILE and record[6]:
            self._take_block(0, record[6])

    def _stage(self, change: StagedChange) -> None:
        self.changes.append(change)
        if change.kind in (wire.FILE, wire.PATCH):
            change.staged = b"%d" % len(self.changes)
            self._fd = os.open(change.staged, CREATE, change.mode, dir_fd=self._staging)
            self._file, self._into = change, None
        elif change.kind != wire.REMOVE:
            self.unwritten_bytes += _PAGE

    def _create(self, change: StagedChange, cursor: FolderCursor) -> None:
        """Makes an entry of a new tree in its place. A folder's mode and time come last."""
        folder, _, name = change.path.rpartition(b"/")
        fd, children = cursor.open_known(folder)
        if change.kind == wire.FILE:
            self._fd = os.open(name, CREATE, change.mode, dir_fd=fd)
            self._file, self._into = change, children
        elif change.kind == wire.LINK:
            children[name] = make_link(change, fd, name)
        else:
            if name not in children:
                children[name] = make_folder(change.tree, fd, name)
            self.changes.append(change)

    def _take_block(self, offset: int, block: memoryview) -> None:
        change = self._file
        if not change or offset % BLOCK_SIZE or offset < change.end():
            raise ProtocolViolation("a block is out of place")
        if not 0 < len(block) == min(BLOCK_SIZE, change.size - offset):
            raise ProtocolViolation("a block has the wrong size")
        self.charge(max(len(block), _PAGE))
        if change.kind == wire.PATCH:
            self.unwritten_bytes += len(block)
        write_all(self._fd, block, offset)
        change.extents.append((offset, len(block)))
        if change.tree.is_guest and change.tree.writable:
            self._digests.append(index.digest(offset, block))

    def _finish_file(self) -> None:
        if not (change := self._file):
            return
        fd = self._fd
        if change.end() < change.size:
            os.ftruncate(fd, change.size)
        change.stamp = change.tree.stamp(found := set_state(fd, change.mode, change.modified))
        self.is_racy |= found.st_mtime_ns == found.st_ctime_ns
        change.digests = b"".join(self._digests)
        self._digests.clear()
        self._file = None
        os.close(fd)
        if self._into is not None:
            self._into[change.path.rpartition(b"/")[2]] = IndexEntry(change.stamp, change.digests)


def describe(error: OSError) -> str:
    """Words the reason for which a batch was refused."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT) and error.strerror == os.strerror(error.errno):
        return "the disk is full"
    return error.strerror or str(error)


def empty_folder(staging: int) -> None:
    """Removes the staged files that did not take their place."""
    for name in os.listdir(staging):
        try:
            os.unlink(name, dir_fd=staging)
        except OSError:  # A folder that could not be moved. Its name must be free.
            os.rename(name, os.urandom(8).hex(), src_dir_fd=staging, dst_dir_fd=staging)


def write_all(fd: int, data: bytes | memoryview, offset: int) -> None:
    while (count := os.pwrite(fd, data, offset)) < len(data):
        data, offset = data[count:], offset + count


def set_state(fd: int, mode: int, modified: int) -> os.stat_result:
    """Gives an open file its mode and time, and returns its state."""
    os.utime(fd, ns=(modified, modified))
    if stat.S_IMODE((found := os.fstat(fd)).st_mode) == mode:
        return found
    os.fchmod(fd, mode)
    return os.fstat(fd)


def make_folder(tree: TreeIndex, folder: int, name: bytes) -> IndexEntry:
    os.mkdir(name, stat.S_IRWXU, dir_fd=folder)
    return IndexEntry(tree.stamp(os.lstat(name, dir_fd=folder)), children={})


def make_link(change: StagedChange, folder: int, name: bytes) -> IndexEntry:
    os.symlink(change.payload, name, dir_fd=folder)
    os.utime(name, ns=(change.modified, change.modified), dir_fd=folder, follow_symlinks=False)
    return IndexEntry(change.tree.stamp(os.lstat(name, dir_fd=folder)), change.payload)


def _create_small_file(tree: TreeIndex, cursor: FolderCursor, record: wire.TransferRecord) -> None:
    """Makes a file of a new tree from one record. Most of a first transfer's time is spent here."""
    _, _, mode, modified, _, path, content = record
    folder, _, name = _checked(tree, path).rpartition(b"/")
    parent, children = cursor.open_known(folder)
    fd = os.open(name, CREATE, mode := mode & 0o777, dir_fd=parent)
    try:
        write_all(fd, content, 0)
        found = set_state(fd, mode, modified)
    finally:
        os.close(fd)
    digests = index.digest(0, content) if tree.writable else b""
    children[name] = IndexEntry(tree.stamp(found), digests)


def _checked(tree: TreeIndex, path: bytes) -> bytes:
    """Returns the index's form of a path from the wire, which must stay within its tree."""
    if len(path) > wire.PATH_LIMIT or _MALFORMED.search(path):
        raise ProtocolViolation("a path is malformed, or leaves its tree")
    return tree.top + path


def _discard(records: Iterator[wire.TransferRecord]) -> None:
    with suppress(BatchFailed):
        for _ in records:
            pass
