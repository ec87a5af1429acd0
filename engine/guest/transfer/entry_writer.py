"""Writes a tree's files and links into a batch, and keeps the index in step with what it wrote."""

import errno
import os
import stat
import time
from collections.abc import Collection, Iterator
from itertools import chain

from ..nofollow import OPEN_READ, open_as_owner, settled_time
from . import index, wire
from .cursor import FolderCursor
from .index import MODE, MODIFIED, NOT_HASHED, SIZE, Children, IndexEntry, Stamp, TreeIndex
from .wire import BLOCK_SIZE, Wire

# What a path gives that has just been removed or replaced. A later batch brings that change.
_GONE = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO
_NAME_LIMIT = 255
_LATEST = (1 << 63) - 1


class ScanObserver:
    """Defines what a sender tells and asks of whoever follows a tree. This one follows nothing."""

    open_files: Collection[bytes] = ()
    """The files that some process holds open."""
    missed_events = False
    """Whether a file may have been closed unnoticed."""

    def looking_at(self, path: bytes, size: int) -> None:
        """Is called between files, with the size of each new one."""

    def block_sent(self, left: int) -> None:
        """Is called within a file, with the bytes of it that are left."""

    def watch(self, path: bytes, fd: int) -> None:
        """Is called before a folder is listed, and before a tree that is one file is read."""

    def added(self, path: bytes, entry: IndexEntry) -> None:
        """Is called when a folder has entered the index, with all below it."""

    def dropped(self, path: bytes) -> None:
        """Is called for each folder that has left the index."""

    def suspect(self, folder: bytes, names: Collection[bytes] | None) -> None:
        """Leaves some names to the next batch."""


class EntryWriter:
    def __init__(
        self,
        tree: TreeIndex,
        link: Wire,
        observer: ScanObserver,
        cursor: FolderCursor,
        deltas: bool,
    ) -> None:
        self.changed: list[bytes] = []
        self.linked: set[int] = set()
        """The inodes of the files that were read, and that have other names."""
        self._tree, self._wire, self._observer = tree, link, observer
        self._cursor, self._deltas = cursor, deltas
        self._undo: list[tuple[Children, bytes, IndexEntry | None]] = []

    def add_small_files(self, folder: bytes, names: list[bytes], into: Children) -> list[bytes]:
        """Sends the small files among new names, faster than `send_leaf`. Returns the rest."""
        tree, observer, now = self._tree, self._observer, time.time_ns()
        names = [name for name in dict.fromkeys(names) if name not in into]
        try:
            fd = self._cursor.open(folder)
        except OSError:
            return names
        if not folder or len(folder) + _NAME_LIMIT >= wire.PATH_LIMIT:
            return names
        others, prefix, cut = list[bytes](), folder + b"/", len(tree.top)
        is_final = tree.is_final(folder)
        for name in names:
            if (path := prefix + name) in tree.unread:
                continue
            try:
                found = os.lstat(name, dir_fd=fd)
                mode, _, size, modified, _ = stamp = tree.stamp(found)
                is_plain = stat.S_ISREG(mode) and size <= BLOCK_SIZE and found.st_nlink == 1
                if not is_plain or abs(modified) > _LATEST or path in observer.open_files:
                    raise OSError
                if tree.skip and self.is_skipped(path, found):
                    continue
                file = os.open(name, OPEN_READ, dir_fd=fd)
                try:
                    content = os.pread(file, size + 1, 0)
                finally:
                    os.close(file)
                if len(content) != size:
                    raise OSError
            except OSError:
                others.append(name)
                continue
            into[name] = entry = IndexEntry(stamp)
            entry.is_settled, entry.was_sent = bool(settled_time(found, now)), True
            entry.digests = (
                index.digest(0, content) if _hashes(tree, entry, is_final) else NOT_HASHED
            )
            self._undo.append((into, name, None))
            self.changed.append(path)
            self._wire.write(wire.FILE, tree.number, path[cut:], mode, modified, size, content)
            observer.looking_at(path, size)
        return others

    def is_skipped(self, path: bytes, found: os.stat_result) -> bool:
        tree = self._tree
        if tree.skip and tree.skip(os.fsdecode(path[len(tree.top) + 1 :]), found):
            tree.unread.add(path)
            tree.unwritten.add(path)
            return True
        return False

    def send_leaf(
        self, folder: int, path: bytes, children: Children, found: os.stat_result
    ) -> None:
        """Sends a file or a link, unless it proves to be as it was."""
        known = children.get(name := path.rpartition(b"/")[2])
        try:
            if stat.S_ISLNK(found.st_mode):
                fd, text = -1, os.readlink(name, dir_fd=folder)
            else:
                fd, text = self._open(folder, name), b""
        except OSError as error:
            self.pass_over(path, error)
            return
        if fd < 0:
            entry = IndexEntry(self._tree.stamp(found), text)
            entry.is_settled = bool(settled_time(found))
            if not (known and _is_same(known, entry)):
                self.write(wire.LINK, path, entry.stamp, text)
        else:
            try:
                entry = self._send_file(fd, path, known)
            finally:
                os.close(fd)
        if entry:
            self.set_entry(children, name, entry)

    def _open(self, folder: int, name: bytes) -> int:
        try:
            return os.open(name, OPEN_READ, dir_fd=folder)
        except PermissionError:
            if not self._cursor.may_grant:
                raise
        with open_as_owner(folder, os.fsdecode(name)) as file:
            return os.dup(file.fileno())

    def _send_file(self, fd: int, path: bytes, known: IndexEntry | None) -> IndexEntry | None:
        if path == self._tree.top:
            self._observer.watch(path, fd)
        if not stat.S_ISREG((found := os.fstat(fd)).st_mode):
            return None
        entry, size = IndexEntry(self._tree.stamp(found)), found.st_size
        entry.is_settled, entry.was_sent = bool(settled_time(found)), True
        if path in self._observer.open_files:
            os.fdatasync(fd)  # Its mapped pages become clean, so the next write moves its times.
        if found.st_nlink > 1 and self._tree.is_guest:
            self.linked.add(found.st_ino)
        if (
            known
            and self._deltas
            and known.stamp[SIZE] > BLOCK_SIZE
            and known.digests != NOT_HASHED
        ):
            self._send_patch(fd, path, known, entry)
            return entry
        if known and _looks_the_same(known.stamp, entry.stamp):
            entry.digests = index.read_digests(fd, size)
            if entry.digests == known.digests:
                return entry
        self.write(wire.FILE, path, entry.stamp)
        is_final = self._tree.is_final(path.rpartition(b"/")[0])
        needs_digests, digests = _hashes(self._tree, entry, is_final), list[bytes]()
        for offset, block in index.read_blocks(fd, size):
            self._wire.write(wire.BLOCK, 0, b"", 0, offset, 0, block)
            self._observer.block_sent(size - offset - len(block))
            if needs_digests:
                digests.append(index.digest(offset, block))
        entry.digests = b"".join(digests) if needs_digests else NOT_HASHED
        return entry

    def _send_patch(self, fd: int, path: bytes, known: IndexEntry, entry: IndexEntry) -> None:
        is_begun = False
        for offset, block in _changed_blocks(fd, known.digests, entry):
            if not is_begun:
                is_begun = True
                self.write(wire.PATCH, path, entry.stamp)
            self._wire.write(wire.BLOCK, 0, b"", 0, offset, 0, block)
        if not (is_begun or _looks_the_same(known.stamp, entry.stamp)):
            self.write(wire.PATCH, path, entry.stamp)

    def set_entry(self, children: Children, name: bytes, entry: IndexEntry | None) -> None:
        self._undo.append((children, name, children.pop(name, None)))
        if entry:
            children[name] = entry

    def write(
        self,
        kind: int,
        path: bytes,
        stamp: Stamp = (0, 0, 0, 0, 0),
        payload: bytes = b"",
        *,
        is_news: bool = True,
    ) -> None:
        if is_news and kind != wire.SKIPPED:
            self.changed.append(path)
        mode, _, size, modified, _ = stamp
        tree, modified = self._tree, max(-_LATEST, min(modified, _LATEST))
        self._wire.write(kind, tree.number, path[len(tree.top) :], mode, modified, size, payload)

    def pass_over(self, path: bytes, error: OSError) -> None:
        """Reports a path that may not be read. Any other fault of the disk fails the batch."""
        if isinstance(error, PermissionError):
            self.write(wire.SKIPPED, path, payload=b"it may not be read")
        elif error.errno not in _GONE:
            raise OSError(error.errno, error.strerror, os.fsdecode(self._tree.base + path))

    def roll_back(self) -> None:
        """Restores the index, for a batch that the other end did not take."""
        for children, name, entry in reversed(self._undo):
            if entry:
                children[name] = entry
            else:
                del children[name]


def _hashes(tree: TreeIndex, entry: IndexEntry, is_final: bool) -> bool:
    """Says whether a file that is sent whole will need its digests.

    One that comes only in the final batch will not. The host sends no patches, so it needs them
    only where a stamp cannot be trusted.
    """
    return not is_final if tree.is_guest else not entry.is_settled


def _changed_blocks(fd: int, before: bytes, entry: IndexEntry) -> Iterator[tuple[int, bytes]]:
    """Yields the blocks whose digests are not as `before`, and then sets the entry's digests."""
    old, digests, size = index.by_offset(before), list[bytes](), entry.stamp[SIZE]
    unseen = sorted(old, reverse=True)
    for offset, block in chain(index.read_blocks(fd, size), [(size, b"")]):
        while unseen and unseen[-1] <= offset:
            if (zeroed := unseen.pop()) < offset:
                yield zeroed, bytes(min(BLOCK_SIZE, size - zeroed))
        if block:
            digests.append(index.digest(offset, block))
            if old.get(offset) != digests[-1]:
                yield offset, block
    entry.digests = b"".join(digests)


def _looks_the_same(one: Stamp, other: Stamp) -> bool:
    return one[MODE] == other[MODE] and one[SIZE : MODIFIED + 1] == other[SIZE : MODIFIED + 1]


def _is_same(one: IndexEntry, other: IndexEntry) -> bool:
    return one.digests == other.digests and _looks_the_same(one.stamp, other.stamp)
