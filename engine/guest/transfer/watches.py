"""Follows the writable trees of a volume, so that a batch need look only where they have changed.

A folder that gets no watch is listed for every batch, and lost events lead to a look at everything.
"""

import ctypes
import errno
import os
import stat
from collections import Counter
from collections.abc import Collection
from contextlib import closing, suppress

from .. import inotify
from ..channel import READ_SIZE
from ..nofollow import closing_fd
from . import index
from .cursor import FolderCursor, list_names, lstat_or_none
from .entry_writer import ScanObserver
from .index import MODE, SIZE, IndexEntry, TreeIndex
from .wire import TreeSpec

type _Suspects = dict[bytes, set[bytes] | None]

# Opens are counted because a write through a mapping sends no event while the file is open.
_EVENTS = inotify.CHANGES | inotify.OPEN | inotify.CLOSE_NOWRITE
_CLOSES = inotify.CLOSE_WRITE | inotify.CLOSE_NOWRITE
# The server's own reads send events too, and must not fill the kernel's queue of 16,384.
_PATHS_BETWEEN_READS = 500


class VolumeWatcher:
    """Shares one inotify instance among the trees."""

    def __init__(self) -> None:
        self.inotify = inotify.Inotify()
        self.trees: list[TreeWatches] = []
        self.owners: dict[int, tuple[TreeWatches, bytes]] = {}
        self.limit = inotify.WATCH_LIMIT

    def give_back(self) -> None:
        """Frees half of the watches, since the command's own tools fail if they get none."""
        self.limit = len(self.owners) // 2
        for tree, path in [*self.owners.values()][self.limit :]:
            tree.lose_watch(path)

    def read(self) -> None:
        """Notes the events that wait."""
        with suppress(BlockingIOError):
            for _ in range(inotify.READS_IN_QUEUE if self.inotify.fd >= 0 else 0):
                for number, mask, name in inotify.parse_events(os.read(self.inotify.fd, READ_SIZE)):
                    if owner := self.owners.get(number):
                        owner[0].note(owner[1], mask, name)
                    elif number < 0:
                        for tree in self.trees:
                            tree.lose_track()


class TreeWatches(ScanObserver):
    def __init__(self, watcher: VolumeWatcher, tree: TreeIndex, spec: TreeSpec) -> None:
        self.tree, self._watcher = tree, watcher
        self.open_files = self._opens = Counter[bytes]()
        self.unwatched: set[bytes] = set()
        self.needs_rescan = False
        self._numbers: dict[bytes, int] = {}
        self._suspects: _Suspects = {}
        self._final_names = set(map(os.fsencode, spec.final_names))
        self._final_marks = [os.fsencode(mark) for mark in spec.final_marks]
        self._final_paths = tree.paths(spec.final_paths)
        self._step_paths = tree.paths(spec.step_paths)
        self._looks = 0
        self._moving = 0
        """How often the file is open whose rename has had only its first event."""

    def start(self) -> None:
        """Watches a tree that has just arrived, and that nothing has changed yet."""
        tree, cursor = self.tree, FolderCursor(self.tree)
        if top := tree.find(tree.top):
            self.added(tree.top, top)
        for path in sorted(self.unwatched):
            with suppress(OSError):
                self.watch(path, cursor.open(path))
        cursor.close()
        if top and top.children is None:
            with closing_fd(os.open(tree.base + tree.top, os.O_PATH | os.O_NOFOLLOW)) as fd:
                self.watch(tree.top, fd)

    def peek(self) -> _Suspects:
        """Returns where the tree may have changed."""
        suspects = {at: names and set(names) for at, names in self._suspects.items()}
        for path in (self.tree.top, *self._opens):
            _add(suspects, *path.rpartition(b"/")[::2])
        return suspects | dict.fromkeys(self.unwatched)

    def take(self) -> _Suspects:
        for path in [*self._opens]:
            if self.tree.children(path.rpartition(b"/")[0]) is None:
                del self._opens[path]
        suspects, self._suspects, self.needs_rescan = self.peek(), {}, False
        return suspects

    def has_changes(self) -> bool:
        """Says whether a batch would probably bring something. It reads no file."""
        if self.needs_rescan:
            return True
        cursor = FolderCursor(self.tree)
        cursor.may_grant = False  # That would send events, and so lead to this call again.
        with closing(cursor):
            for folder, names in sorted(self.peek().items()):
                with suppress(OSError):
                    if self._differs(folder, names, cursor):
                        return True
        return False

    def note(self, watched: bytes, mask: int, name: bytes) -> None:
        if mask & inotify.IGNORED:  # The folder has gone. Another may have its path and inode.
            self._unwatch(watched)
            return
        path = watched + b"/" + name if name else watched
        if mask & (inotify.OPEN | _CLOSES):
            if mask & inotify.IS_FOLDER:
                return
            self._opens[path] += 1 if mask & inotify.OPEN else -1
            if self._opens[path] <= 0:
                del self._opens[path]
            if not mask & inotify.CLOSE_WRITE:
                return
            if entry := self.tree.find(path):
                entry.is_settled = False
        elif mask & (inotify.MOVED_FROM | inotify.DELETE):
            self._moving = self._opens.pop(path, 0)
        elif mask & inotify.MOVED_TO:
            self._opens.pop(path, 0)
            if self._moving:
                self._opens[path], self._moving = self._moving, 0
        _add(self._suspects, *path.rpartition(b"/")[::2])

    def lose_track(self) -> None:
        self.needs_rescan = self.missed_events = True

    def lose_watch(self, path: bytes) -> None:
        self.missed_events = True
        self._unwatch(path)

    def looking_at(self, path: bytes, size: int) -> None:
        self._looks += 1
        if not self._looks % _PATHS_BETWEEN_READS:
            self._watcher.read()

    def watch(self, path: bytes, fd: int) -> None:
        self.looking_at(path, 0)
        watcher, number = self._watcher, -1
        if path in self._numbers or len(watcher.owners) < watcher.limit:
            number = watcher.inotify.add(b"/proc/self/fd/%d" % fd, _EVENTS)
            if number < 0 and ctypes.get_errno() == errno.ENOSPC:
                watcher.give_back()
        if number < 0:
            self.lose_watch(path)
            return
        if number != self._numbers.get(path):
            self.dropped(path)
        if (before := watcher.owners.get(number)) and before != (self, path):
            del before[0]._numbers[before[1]]  # A folder that was moved brings its watch along.
            before[0].unwatched.add(before[1])
        watcher.owners[number], self._numbers[path] = (self, path), number
        self.unwatched.discard(path)

    def added(self, path: bytes, entry: IndexEntry) -> None:
        """Decides which of some folders wait for the final batch. The others need a watch."""
        if self.tree.is_final(path.rpartition(b"/")[0]):
            return
        waiting = [(path, entry)]
        while waiting:
            path, entry = waiting.pop()
            if entry.children is not None and path not in self.tree.unread:
                entry.is_final = self._is_final(path)
                if not entry.is_final:
                    self.unwatched.add(path)
                    waiting += ((path + b"/" + name, e) for name, e in entry.children.items())

    def dropped(self, path: bytes) -> None:
        self.unwatched.discard(path)
        if number := self._numbers.pop(path, None):
            del self._watcher.owners[number]
            self._watcher.inotify.remove(number)

    def suspect(self, folder: bytes, names: Collection[bytes] | None) -> None:
        if names is None:
            self._suspects[folder] = None
        for name in names or ():
            _add(self._suspects, folder, name)

    def send_anew(self, path: bytes) -> None:
        """Has the next batch replace or remove whatever the host has at a path."""
        folder, _, name = path.rpartition(b"/")
        if (children := self.tree.children(folder)) is None:
            return
        known = children.get(name)
        if known and known.children is not None:
            if not folder:
                return
            for each, _ in index.walk(path, known):
                self.dropped(each)
        mode = known.stamp[MODE] if known and not folder else 0
        children[name] = IndexEntry((mode, 0, 0, 0, 0))
        self.suspect(folder, [name])

    def _unwatch(self, path: bytes) -> None:
        self.dropped(path)
        if self.tree.children(path) is not None:
            self.unwatched.add(path)

    def _is_final(self, path: bytes) -> bool:
        if path in self._final_paths or path in self._step_paths or path == self.tree.top:
            return path in self._final_paths
        marks = (self.tree.base + path + b"/" + mark for mark in self._final_marks)
        return path.rpartition(b"/")[2] in self._final_names or any(map(os.path.lexists, marks))

    def _differs(self, folder: bytes, names: set[bytes] | None, cursor: FolderCursor) -> bool:
        fd, children = cursor.open_known(folder)
        for name in names or children.keys() | list_names(fd):
            if folder + b"/" + name in self.tree.unread:
                continue
            known, found = children.get(name), lstat_or_none(fd, name)
            if known and found:
                end = None if known.children is None else SIZE  # A folder's times are no news.
                if known.stamp[:end] != self.tree.stamp(found)[:end]:
                    return True
            elif known or (found and stat.S_IFMT(found.st_mode) in index.TYPES):
                return True
        return False


def _add(suspects: _Suspects, folder: bytes, name: bytes) -> None:
    if (names := suspects.setdefault(folder, set())) is not None:
        names.add(name)
