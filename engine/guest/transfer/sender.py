"""Compares a tree with its index, and writes the differences as records of a batch."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from . import index, wire
from .cursor import FolderCursor, list_names
from .entry_writer import EntryWriter, ScanObserver
from .index import INODE, MODE, MODIFIED, SIZE, Children, IndexEntry, Stamp, TreeIndex
from .wire import BLOCK_SIZE, BatchFailed, Wire

type Suspects = Mapping[bytes, Collection[bytes] | None]
"""The folders to look at, each with the names that may have changed, or None for all of them."""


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
        self._tree, self._observer = tree, observer
        self._deltas, self._final = deltas, final
        self._cursor = FolderCursor(tree)
        self._writer = EntryWriter(tree, link, observer, self._cursor, deltas)
        self.changed, self.roll_back = self._writer.changed, self._writer.roll_back
        self._to_visit: list[bytes] = []
        self._new: list[tuple[bytes, list[bytes]]] = []
        self._movable: dict[int, tuple[bytes, IndexEntry, Children]] = {}
        """The folders and big files that have left their paths, by inode, with their old parent."""
        self._vacated: set[bytes] = set()
        self._is_adding = False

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

    def _descend(self) -> None:
        while self._to_visit:
            self._visit(self._to_visit.pop(), None, deep=True)

    def _add_new(self) -> None:
        self._is_adding = True
        while self._new:
            folder, names = self._new.pop()
            if (children := self._tree.children(folder)) is not None:
                for name in self._writer.add_small_files(folder, names, children):
                    self._add(folder, name, children)
                self._descend()

    def _send_other_names(self) -> None:
        """Sends the other hard links to the files that changed, which get no event of their own."""
        if self._writer.linked and (top := self._tree.find(self._tree.top)):
            self._movable.clear()
            sent = set(self.changed)
            for path, entry in [*index.walk(self._tree.top, top)]:
                if entry.stamp[INODE] in self._writer.linked and path not in sent:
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
            if not self._final:  # A watch would only report this batch's own reads.
                self._observer.watch(folder, fd)
            return entry.children.keys() | list_names(fd)
        except OSError as error:
            self._writer.pass_over(folder, error)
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
                    self._writer.pass_over(path, error)
                continue
            if not folder and stat.S_IFMT(known.stamp[MODE]) != stat.S_IFMT(found.st_mode):
                self._writer.write(
                    wire.SKIPPED, path, payload=b"it is mounted, and has changed its type"
                )
            elif folder and _is_another(known, found):
                self._drop(path, children)
                new.append(name)
            elif known.children is not None:
                self._update_folder(path, self._tree.stamp(found))
                if deep:
                    self._to_visit.append(path)
            elif self._may_differ(known, found) and not self._writer.is_skipped(path, found):
                self._writer.send_leaf(fd, path, children, found)
        if new:
            self._new.append((folder, new))
        if self._tree.is_guest and folder and len(self.changed) > changes:
            # The host replaces a file that was written in place, and so moves its folder's time.
            self._writer.write(wire.FOLDER, folder, stamp, is_news=False)

    def _may_differ(self, known: IndexEntry, found: os.stat_result) -> bool:
        # Once a mapped page is dirty, further writes to it move no time.
        is_unsure = self._final and known.was_sent and self._observer.missed_events
        return is_unsure or not known.is_settled or known.stamp != self._tree.stamp(found)

    def _add(self, folder: bytes, name: bytes, children: Children) -> None:
        if (path := folder + b"/" + name) in self._tree.unread:
            return
        try:
            found = os.lstat(name, dir_fd=(fd := self._cursor.open(folder)))
        except OSError as error:
            self._writer.pass_over(path, error)
            return
        self._observer.looking_at(path, found.st_size)
        if stat.S_IFMT(found.st_mode) not in index.TYPES or (
            folder and self._writer.is_skipped(path, found)
        ):
            return
        if len(path) - len(self._tree.top) > wire.PATH_LIMIT:
            self._writer.write(wire.SKIPPED, folder, payload=b"a path in it is too long")
            return
        moved = self._take_moved(path, found, children) if self._movable else None
        if not stat.S_ISDIR(found.st_mode):
            self._writer.send_leaf(fd, path, children, found)
            return
        entry = IndexEntry(self._tree.stamp(found), children=moved.children if moved else {})
        self._writer.set_entry(children, name, entry)
        self._writer.write(wire.FOLDER, path, entry.stamp)
        self._observer.added(path, entry)
        self._to_visit.append(path)

    def _take_moved(self, path: bytes, found: os.stat_result, into: Children) -> IndexEntry | None:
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
            self._writer.set_entry(parent, old_name, None)
        self._writer.set_entry(into, path.rpartition(b"/")[2], entry)
        self._writer.write(wire.MOVE, path, payload=old_path[len(self._tree.top) :])
        return entry

    def _drop(self, path: bytes, children: Children) -> None:
        top = children[name := path.rpartition(b"/")[2]]
        self._writer.set_entry(children, name, None)
        self._writer.write(wire.REMOVE, path)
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
            self._writer.set_entry(
                children, name, entry := IndexEntry(stamp, children=known.children)
            )
            entry.is_final = known.is_final
            self._writer.write(wire.FOLDER, path, stamp, is_news=known.stamp[MODE] != stamp[MODE])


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


def _is_worth_moving(entry: IndexEntry) -> bool:
    return entry.children is not None or entry.stamp[SIZE] > BLOCK_SIZE


def _is_another(known: IndexEntry, found: os.stat_result) -> bool:
    """Says whether an entry has been replaced, as opposed to changed."""
    if stat.S_IFMT(known.stamp[MODE]) != stat.S_IFMT(found.st_mode):
        return True
    return _is_worth_moving(known) and known.stamp[INODE] != found.st_ino
