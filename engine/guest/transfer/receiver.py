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

from ..nofollow import closing_fd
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
# A disk gives these for a name that it has already in some spelling, or that it forbids.
_BAD_NAME = errno.EEXIST, errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL
# Begins the name in the staging folder of a new folder, which holds only files.
_NEW_FOLDER = b"new-"


class StagedChange:
    """Holds one record of a batch, other than a block."""

    __slots__ = (
        *("digests", "extents", "files", "kind", "mode", "modified", "path"),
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
        self.files: Children | None = None
        """The small files in a new folder that is staged whole, which need no change each."""

    def split(self) -> "list[StagedChange]":
        """Takes the files out of a staged folder, as changes that bring them one by one."""
        changes: list[StagedChange] = []
        for name, entry in (self.files or {}).items():
            mode, _, size, modified, _ = entry.stamp
            path = (self.path + b"/" + name)[len(self.tree.top) :]
            record = wire.FILE, 0, mode, modified, size, path, memoryview(b"")
            changes.append(change := StagedChange(self.tree, record))
            change.staged, change.stamp = self.staged + b"/" + name, entry.stamp
            change.extents.append((0, size))
        self.files = None
        return changes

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
        self.stages_folders = False
        """Whether a new folder is staged with its small files, to take its place by one rename."""
        self._trees, self._staging = trees, staging
        self._folders: dict[tuple[TreeIndex, bytes], StagedChange] = {}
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
        is_small = kind == wire.FILE and len(record[6]) == record[4]
        if is_small and self._take_small_file(tree, cursor, record):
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

    def _take_small_file(
        self, tree: TreeIndex, cursor: FolderCursor | None, record: wire.TransferRecord
    ) -> bool:
        """Makes a file in a new tree or a staged folder. Returns False if it lies in neither."""
        folder, _, name = (path := _checked(tree, record[5])).rpartition(b"/")
        if cursor:
            parent, children = cursor.open_known(folder)
            children[name] = _create_small_file(tree, parent, name, record)
            return True
        if not (staged := self._folders.get((tree, folder))) or staged.files is None:
            return False
        try:
            entry = _create_small_file(tree, self._staging, staged.staged + b"/" + name, record)
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            return False
        staged.files[name] = entry
        self.charge(_PAGE + max(record[4], _PAGE), path)
        return True

    def _stage(self, change: StagedChange) -> None:
        self.changes.append(change)
        # After a move, a path that the index lacks need not be new.
        self.stages_folders &= change.kind != wire.MOVE
        key = change.tree, change.path
        is_new = self.stages_folders and change.kind == wire.FOLDER and key not in self._folders
        if is_new and not change.tree.find(change.path):
            change.staged, change.files = _NEW_FOLDER + b"%d" % len(self.changes), {}
            os.mkdir(change.staged, stat.S_IRWXU, dir_fd=self._staging)
            self._folders[key] = change
        elif change.kind in (wire.FILE, wire.PATCH):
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
        if change.tree.is_in_use:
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
        if os.fsencode(name).startswith(_NEW_FOLDER):
            with closing_fd(os.open(name, os.O_RDONLY, dir_fd=staging)) as folder:
                for file in os.listdir(folder):
                    os.unlink(file, dir_fd=folder)
            os.rmdir(name, dir_fd=staging)
            continue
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


def _create_small_file(
    tree: TreeIndex, folder: int, name: bytes, record: wire.TransferRecord
) -> IndexEntry:
    """Makes a file from one record. Most of a large batch's time is spent here."""
    _, _, mode, modified, _, _, content = record
    fd = os.open(name, CREATE, mode := mode & 0o777, dir_fd=folder)
    try:
        write_all(fd, content, 0)
        found = set_state(fd, mode, modified)
    finally:
        os.close(fd)
    digests = index.digest(0, content) if tree.is_in_use else b""
    return IndexEntry(tree.stamp(found), digests)


def _checked(tree: TreeIndex, path: bytes) -> bytes:
    """Returns the index's form of a path from the wire, which must stay within its tree."""
    if len(path) > wire.PATH_LIMIT or _MALFORMED.search(path):
        raise ProtocolViolation("a path is malformed, or leaves its tree")
    return tree.top + path


def _discard(records: Iterator[wire.TransferRecord]) -> None:
    with suppress(BatchFailed):
        for _ in records:
            pass
