"""Compares a tree with its index, and writes the differences as records of a batch."""

import errno
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from ..nofollow import OPEN_READ, open_as_owner, settled_time
from . import index, wire
from .cursor import FolderCursor, list_names
from .index import INODE, MODE, MODIFIED, SIZE, IndexEntry, Stamp, TreeIndex
from .wire import BLOCK_SIZE, BatchFailed, Wire

type Suspects = Mapping[bytes, Collection[bytes] | None]
"""The folders to look at, each with the names that may have changed, or None for all of them."""
type _Children = dict[bytes, IndexEntry]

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

    def watch(self, path: bytes, fd: int) -> None:
        """Is called before a folder is listed, and before a tree that is one file is read."""

    def added(self, path: bytes, entry: IndexEntry) -> None:
        """Is called when a folder has entered the index, with all below it."""

    def dropped(self, path: bytes) -> None:
        """Is called for each folder that has left the index."""

    def suspect(self, folder: bytes, names: Collection[bytes] | None) -> None:
        """Leaves some names to the next batch."""


class TreeSender:
    """Writes one tree's part of one batch, and updates the index as it goes."""

    def __init__(
        self,
        tree: TreeIndex,
        link: Wire,
        observer: ScanObserver,
        *,
        deltas: bool = False,
        final: bool = False,
    ) -> None:
        """With `deltas`, it sends a rename as a MOVE, and only the changed blocks of a file."""
        self.changed: list[bytes] = []
        self._tree, self._wire, self._observer = tree, link, observer
        self._deltas, self._final = deltas, final
        self._cursor = FolderCursor(tree)
        self._undo: list[tuple[_Children, bytes, IndexEntry | None]] = []
        self._to_visit: list[bytes] = []
        self._new: list[tuple[bytes, list[bytes]]] = []
        self._movable: dict[int, tuple[bytes, IndexEntry, _Children]] = {}
        """The folders and big files that have left their paths, by inode, with their old parent."""
        self._vacated: set[bytes] = set()
        self._is_adding = False
        self._linked: set[int] = set()

    def send(self, suspects: Suspects, *, deep: bool) -> None:
        """Sends what has changed among the suspects, and with `deep` in all folders below them.

        New names come last, since they may be the new place of something that has gone.
        """
        try:
            self._is_adding = False
            for folder in sorted(suspects):
                self._visit(folder, suspects[folder], deep=deep)
                self._descend()
            self._add_new()
            if not deep:
                self._send_other_names()
        finally:
            self._cursor.close()

    def send_new(self, suspects: Suspects) -> None:
        """Sends the names among the suspects that the index lacks."""
        try:
            self._movable.clear()
            for folder in sorted(suspects):
                if (names := self._list(folder, suspects[folder])) is not None:
                    self._new.append((folder, [*names]))
            self._add_new()
        finally:
            self._cursor.close()

    def roll_back(self) -> None:
        """Restores the index, for a batch that the other end did not take."""
        for children, name, entry in reversed(self._undo):
            if entry:
                children[name] = entry
            else:
                del children[name]

    def _descend(self) -> None:
        while self._to_visit:
            self._visit(self._to_visit.pop(), None, deep=True)

    def _add_new(self) -> None:
        self._is_adding = True
        while self._new:
            folder, names = self._new.pop()
            if (children := self._tree.children(folder)) is not None:
                for name in self._add_small_files(folder, names, children):
                    self._add(folder, name, children)
                self._descend()

    def _send_other_names(self) -> None:
        """Sends the other hard links to the files that changed, which get no event of their own."""
        if self._linked and (top := self._tree.find(self._tree.top)):
            self._movable.clear()
            for path, entry in [*index.walk(self._tree.top, top)]:
                if entry.stamp[INODE] in self._linked and path not in self._vacated:
                    folder, _, name = path.rpartition(b"/")
                    self._visit(folder, [name], deep=False)

    def _list(self, folder: bytes, names: Collection[bytes] | None) -> Collection[bytes] | None:
        """Opens a folder and returns the names to look at, or None if it is not to be had now."""
        if not (entry := self._tree.find(folder)) or entry.children is None:
            return None
        if entry.is_final and not self._final:
            return None
        try:
            fd = self._cursor.open(folder)
            if folder and self._cursor.state()[1].st_ino != entry.stamp[INODE]:
                raise FileNotFoundError(errno.ENOENT, "Replaced")
            if names is not None:
                return names
            self._observer.watch(folder, fd)
            return entry.children.keys() | list_names(fd)
        except OSError as error:
            self._pass_over(folder, error)
            self._observer.suspect(folder, names)
            return None

    def _visit(self, folder: bytes, names: Collection[bytes] | None, *, deep: bool) -> None:
        if (names := self._list(folder, names)) is None:
            return
        children, fd = self._tree.children(folder) or {}, self._cursor.open(folder)
        mode, found = self._cursor.state()
        stamp = stat.S_IFDIR | mode & 0o1777, *self._tree.stamp(found)[1:]
        if folder:
            self._update_folder(folder, stamp)
        new, changes = list[bytes](), len(self.changed)
        for name in names:
            if (path := folder + b"/" + name) in self._tree.unread:
                continue
            if not (known := children.get(name)):
                new.append(name)
                continue
            self._observer.looking_at(path, 0)
            try:
                found = os.lstat(name, dir_fd=fd)
            except OSError as error:
                if error.errno == errno.ENOENT and folder:
                    self._drop(path, children)
                else:
                    self._pass_over(path, error)
                continue
            if folder and _is_another(known, found):
                self._drop(path, children)
                new.append(name)
            elif known.children is not None:
                self._update_folder(path, self._tree.stamp(found))
                if deep:
                    self._to_visit.append(path)
            elif self._may_differ(known, found) and not self._is_skipped(path, found):
                self._send_leaf(fd, path, children, found)
        if new:
            self._new.append((folder, new))
        if self._tree.is_guest and folder and len(self.changed) > changes:
            # The host replaces a file that was written in place, and so moves its folder's time.
            self._write(wire.FOLDER, folder, stamp, is_news=False)

    def _may_differ(self, known: IndexEntry, found: os.stat_result) -> bool:
        # Once a mapped page is dirty, further writes to it move no time.
        is_unsure = self._final and known.was_sent and self._observer.missed_events
        return is_unsure or not known.is_settled or known.stamp != self._tree.stamp(found)

    def _is_skipped(self, path: bytes, found: os.stat_result) -> bool:
        tree = self._tree
        if tree.skip and tree.skip(os.fsdecode(path[len(tree.top) + 1 :]), found):
            tree.unread.add(path)
            tree.unwritten.add(path)
            return True
        return False

    def _add_small_files(self, folder: bytes, names: list[bytes], into: _Children) -> list[bytes]:
        """Sends the plain cases among new names at half the cost of `_add`. Returns the others."""
        tree, observer, now = self._tree, self._observer, time.time_ns()
        names = [name for name in dict.fromkeys(names) if name not in into]
        try:
            fd = self._cursor.open(folder)
        except OSError:
            return names
        if not folder or len(folder) + _NAME_LIMIT >= wire.PATH_LIMIT:
            return names
        others, prefix, cut = list[bytes](), folder + b"/", len(tree.top)
        for name in names:
            if (path := prefix + name) in tree.unread:
                continue
            try:
                found = os.lstat(name, dir_fd=fd)
                mode, _, size, modified, _ = stamp = tree.stamp(found)
                is_plain = stat.S_ISREG(mode) and size <= BLOCK_SIZE and found.st_nlink == 1
                if not is_plain or abs(modified) > _LATEST or path in observer.open_files:
                    raise OSError
                if tree.skip and self._is_skipped(path, found):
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
            if tree.is_guest or not entry.is_settled:
                entry.digests = index.digest(0, content)
            self._undo.append((into, name, None))
            self.changed.append(path)
            self._wire.write(wire.FILE, tree.number, path[cut:], mode, modified, size, content)
            observer.looking_at(path, size)
        return others

    def _add(self, folder: bytes, name: bytes, children: _Children) -> None:
        if (path := folder + b"/" + name) in self._tree.unread:
            return
        try:
            found = os.lstat(name, dir_fd=(fd := self._cursor.open(folder)))
        except OSError as error:
            self._pass_over(path, error)
            return
        self._observer.looking_at(path, found.st_size)
        if stat.S_IFMT(found.st_mode) not in index.TYPES or (
            folder and self._is_skipped(path, found)
        ):
            return
        if len(path) - len(self._tree.top) > wire.PATH_LIMIT:
            self._write(wire.SKIPPED, folder, payload=b"a path in it is too long")
            return
        moved = self._take_moved(path, found, children) if self._movable else None
        if not stat.S_ISDIR(found.st_mode):
            self._send_leaf(fd, path, children, found)
            return
        entry = IndexEntry(self._tree.stamp(found), children=moved.children if moved else {})
        self._set(children, name, entry)
        self._write(wire.FOLDER, path, entry.stamp)
        self._observer.added(path, entry)
        self._to_visit.append(path)

    def _take_moved(self, path: bytes, found: os.stat_result, into: _Children) -> IndexEntry | None:
        """Sends a MOVE if a new name has the inode of something that has gone.

        The inode may have been reused, which does no harm, since the content is compared next.
        """
        if not (movable := self._movable.get(found.st_ino)) or path in self._vacated:
            return None
        old_path, entry, parent = movable
        if _is_another(entry, found):
            return None
        for _, each in index.walk(old_path, entry):
            self._movable.pop(each.stamp[INODE], None)
        if parent.get(old_name := old_path.rpartition(b"/")[2]) is entry:
            self._set(parent, old_name, None)
        self._set(into, path.rpartition(b"/")[2], entry)
        self._write(wire.MOVE, path, payload=old_path[len(self._tree.top) :])
        return entry

    def _drop(self, path: bytes, children: _Children) -> None:
        top = children[name := path.rpartition(b"/")[2]]
        self._set(children, name, None)
        self._write(wire.REMOVE, path)
        if top.children is not None:
            self._vacated.add(path)
        parents = {path.rpartition(b"/")[0]: children}
        for at, entry in index.walk(path, top):
            if entry.children is not None:
                parents[at] = entry.children
                self._observer.dropped(at)
            if self._deltas and not self._is_adding and _is_worth_moving(entry):
                self._movable[entry.stamp[INODE]] = at, entry, parents[at.rpartition(b"/")[0]]

    def _update_folder(self, path: bytes, stamp: Stamp) -> None:
        folder, _, name = path.rpartition(b"/")
        known = (children := self._tree.children(folder) or {})[name]
        is_touched = self._tree.is_guest and known.stamp[MODIFIED] != stamp[MODIFIED]
        if is_touched or known.stamp[MODE] != stamp[MODE]:
            self._set(children, name, entry := IndexEntry(stamp, children=known.children))
            entry.is_final = known.is_final
            self._write(wire.FOLDER, path, stamp, is_news=known.stamp[MODE] != stamp[MODE])

    def _send_leaf(
        self, folder: int, path: bytes, children: _Children, found: os.stat_result
    ) -> None:
        """Sends a file or a link, unless it proves to be as it was."""
        known = children.get(name := path.rpartition(b"/")[2])
        try:
            if stat.S_ISLNK(found.st_mode):
                fd, text = -1, os.readlink(name, dir_fd=folder)
            else:
                fd, text = self._open(folder, name), b""
        except OSError as error:
            self._pass_over(path, error)
            return
        if fd < 0:
            entry = IndexEntry(self._tree.stamp(found), text)
            entry.is_settled = bool(settled_time(found))
            if not (known and _is_same(known, entry)):
                self._write(wire.LINK, path, entry.stamp, text)
        else:
            try:
                entry = self._send_file(fd, path, known)
            finally:
                os.close(fd)
        if entry:
            self._set(children, name, entry)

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
            self._linked.add(found.st_ino)
        if known and self._deltas and known.stamp[SIZE] > BLOCK_SIZE:
            self._send_patch(fd, path, known, entry)
            return entry
        if known and _looks_the_same(known.stamp, entry.stamp):
            entry.digests = index.read_digests(fd, size)
            if entry.digests == known.digests:
                return entry
        self._write(wire.FILE, path, entry.stamp)
        # The host sends no patches, so it needs digests only where a stamp cannot be trusted.
        needs_digests, digests = self._tree.is_guest or not entry.is_settled, list[bytes]()
        for offset, block in index.read_blocks(fd, size):
            self._wire.write(wire.BLOCK, 0, b"", 0, offset, 0, block)
            if needs_digests:
                digests.append(index.digest(offset, block))
        entry.digests = b"".join(digests)
        return entry

    def _send_patch(self, fd: int, path: bytes, known: IndexEntry, entry: IndexEntry) -> None:
        is_begun = False
        for offset, block in _changed_blocks(fd, known.digests, entry):
            if not is_begun:
                is_begun = True
                self._write(wire.PATCH, path, entry.stamp)
            self._wire.write(wire.BLOCK, 0, b"", 0, offset, 0, block)
        if not (is_begun or _looks_the_same(known.stamp, entry.stamp)):
            self._write(wire.PATCH, path, entry.stamp)

    def _set(self, children: _Children, name: bytes, entry: IndexEntry | None) -> None:
        self._undo.append((children, name, children.pop(name, None)))
        if entry:
            children[name] = entry

    def _write(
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

    def _pass_over(self, path: bytes, error: OSError) -> None:
        """Reports a path that may not be read. Any other fault of the disk fails the batch."""
        if isinstance(error, PermissionError):
            self._write(wire.SKIPPED, path, payload=b"it may not be read")
        elif error.errno not in _GONE:
            raise OSError(error.errno, error.strerror, os.fsdecode(self._tree.base + path))


def send_batch(
    link: Wire,
    senders: Sequence[TreeSender],
    write: Callable[[], None],
    *,
    even_if_empty: bool = True,
) -> list[wire.SkippedPath]:
    """Ends the batch that `write` writes, and returns the paths that it did not bring.

    Raises BatchFailed if the receiver refuses it, or OSError if a tree cannot be read.
    """
    try:
        try:
            write()
        except BatchFailed:
            link.fail("refused")
            raise
        except OSError as error:
            link.fail(f"cannot read {error.filename or 'a file'}: {error.strerror}")
            with suppress(BatchFailed):
                link.read_answer()
            raise
        if not (link.is_writing or even_if_empty):
            return []
        link.end()
        return link.read_answer()
    except (BatchFailed, OSError):
        for sender in senders:
            sender.roll_back()
        raise


def _changed_blocks(fd: int, before: bytes, entry: IndexEntry) -> Iterator[tuple[int, bytes]]:
    """Yields the blocks whose digests are not as `before`, and then sets the entry's digests."""
    old, digests, size = index.by_offset(before), list[bytes](), entry.stamp[SIZE]
    for offset, block in index.read_blocks(fd, size):
        digests.append(index.digest(offset, block))
        if old.pop(offset, None) != digests[-1]:
            yield offset, block
    for offset in old:
        if offset < size:
            yield offset, bytes(min(BLOCK_SIZE, size - offset))
    entry.digests = b"".join(digests)


def _is_worth_moving(entry: IndexEntry) -> bool:
    return entry.children is not None or entry.stamp[SIZE] > BLOCK_SIZE


def _is_another(known: IndexEntry, found: os.stat_result) -> bool:
    """Says whether an entry has been replaced, as opposed to changed."""
    if stat.S_IFMT(known.stamp[MODE]) != stat.S_IFMT(found.st_mode):
        return True
    return _is_worth_moving(known) and known.stamp[INODE] != found.st_ino


def _looks_the_same(one: Stamp, other: Stamp) -> bool:
    return one[MODE] == other[MODE] and one[SIZE : MODIFIED + 1] == other[SIZE : MODIFIED + 1]


def _is_same(one: IndexEntry, other: IndexEntry) -> bool:
    return one.digests == other.digests and _looks_the_same(one.stamp, other.stamp)
