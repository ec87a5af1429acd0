"""Gives each change its author, by what the files and the sandboxes tell of when and how."""

import ctypes
import os
import stat
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ...guest.counters import IDLE
from ...guest.nofollow import open_file
from ...util.errors import CrenelError
from ..checkpoints.changes import LAG, UNREAD, FileChange, FileState, is_unread
from ..checkpoints.history import History
from ..checkpoints.save_files import DIRTY_FOR, libc
from ..checkpoints.snapshot import (
    CONTENT,
    CTIME,
    INODE,
    MODE,
    SIZE,
    CachedState,
    ChangedPaths,
    Difference,
)
from ..checkpoints.store import Store
from . import rules
from .rules import Evidence, FileSystem
from .sandbox_activity import SandboxActivity

# Seconds. An editor renames a file into place this soon after writing it.
_RENAMED_WITHIN = 1
# File systems without birth times may keep the others to this many seconds.
_COARSEST = 2
# Bytes that are read from the end of a large file.
_TAIL = 1 << 16
# For statx(2): the mask, inode and birth time of its result, and the flags that ask for them.
_STATX = struct.Struct("=I28xQ40xqI164x")
_AT_FDCWD, _NO_FOLLOW, _BIRTH = -100, 0x100, 0x800


class Attributor:
    """Answers all that the checkpointer asks about who changed a file."""

    def __init__(
        self,
        history: History,
        pending: ChangedPaths,
        store: Store,
        sandboxes: SandboxActivity,
        unreachable: Iterable[str],
    ) -> None:
        """Takes as `unreachable` the paths that the sandbox cannot write, as mounts cover them."""
        self.file_system = FileSystem.of(Path(pending.root))
        self.undone: set[tuple[str, FileState | None]] = set()
        """The paths and states that an undo or redo has lately written."""
        self.moved_on: set[str] = set()
        """The new files that left their paths during `attribute`, before their age was known.
        The checkpoint must not take them in, so that the next one finds them as new."""
        self._history, self._pending, self._store = history, pending, store
        self._sandboxes, self._own = sandboxes, rules.Activity(None)
        self._users: rules.Activity | None = None
        self._edited_outside: set[str] = set()
        self._unreachable = tuple(f"{path}/" for path in unreachable)

    def read_activity(self) -> None:
        """Asks when the run's sandbox has worked. Call it at the start of each checkpoint."""
        self._own, self._users = self._sandboxes.own(self._pending.since - rules.STEADY), None

    def changed_without_writes(self, paths: set[str]) -> set[str]:
        """Asks anew, and returns the paths that changed while the sandbox wrote to no file."""
        self._own, self._users = self._sandboxes.own(self._pending.since), None
        windows = self._pending.windows
        spans = {at: (windows[at][0][0], windows[at][1][1]) for at in paths & windows.keys()}
        return {at for at, span in spans.items() if self._own.level(span) < self.file_system.write}

    def came_through_exec(self, path: str) -> bool:
        """Returns whether a change from outside was made by the user's `crenel exec`."""
        return self._users_level(path) >= self.file_system.write

    def was_only_exec(self, since: float) -> bool:
        """Returns whether the user's `crenel exec` has written files since, and the command not."""
        window, write = (since, time.time()), self.file_system.write
        has_written = self._sandboxes.users(since).level(window) >= write
        return has_written and self._sandboxes.own(since).level(window) < write

    def may_have_changed(self, path: str) -> bool:
        """Returns whether the sandbox can reach a changed path, and ran while it changed."""
        windows = self._pending.windows[path] if self._is_reachable(path) else ()
        return any(self._own.level(window) > IDLE for window in windows)

    def attribute(
        self, differences: list[Difference], expected: bool, labels: str | None
    ) -> list[FileChange]:
        """Returns the differences that are true changes, each with its author.

        `labels` is the text of the tool calls that were open, or None if none was.
        """
        in_tool_call = labels is not None
        real = [it for it in differences if not (it.old and it.new and it.old[:3] == it.new[:3])]
        finder = _EvidenceFinder(real, self._pending, self._store, self.file_system)
        others = cache(lambda: self._sandboxes.others(self._pending.since))
        seen = [*map(finder.of, real)]
        authors = rules.attribute(
            seen, self._own, others, self.file_system, expected=expected, in_tool_call=in_tool_call
        )
        if real:
            self.undone = self._history.recent_undo_writes()
        files: list[FileChange] = []
        self.moved_on = set()
        for each, by in zip(real, authors, strict=True):
            if not (aged := finder.with_past(each)):
                self.moved_on.add(each.path)
                continue
            change = each.change()
            if (each.path, change.new) in self.undone or not self._is_reachable(each.path):
                by = "outside"
            elif by == "outside":
                self._edited_outside.add(each.path)
            else:
                change = aged.change()
                if in_tool_call and self._may_be_another_save(each.path, labels):
                    by = "unknown"
            if change.old != change.new:
                files.append(change._replace(by=by))
        return files

    def _may_be_another_save(self, path: str, labels: str) -> bool:
        """Says whether the user has been editing a file, and no tool call names it.

        By the counters, a save at the moment of any write of the sandbox's is the command's.
        """
        return path in self._edited_outside and os.path.basename(path) not in labels

    def _users_level(self, path: str) -> int:
        """Returns how hard the user's `crenel exec` worked when a path last changed."""
        pending = self._pending
        self._users = self._users or self._sandboxes.users(pending.since)
        windows = pending.windows_of(path)
        return self._users.level(windows[1] if windows else (pending.since, time.time()))

    def _is_reachable(self, path: str) -> bool:
        return not f"{path}/".startswith(self._unreachable)


class _EvidenceFinder:
    """Looks at the changes of one checkpoint, before the snapshot takes them in."""

    def __init__(
        self,
        differences: list[Difference],
        pending: ChangedPaths,
        store: Store,
        file_system: FileSystem,
    ) -> None:
        self._pending, self._snapshot = pending, pending.snapshot
        self._store, self._file_system = store, file_system
        self._interval = pending.since, time.time()
        self._by_inode = {it.old[INODE]: (it.path, it.old) for it in differences if it.old}
        self._old_contents = {it.old[CONTENT] for it in differences if it.old}

    def of(self, change: Difference) -> Evidence:
        _, old, new, found = change
        first, last = self._pending.windows_of(change.path) or (None, self._interval)
        if not (found and new) or found.st_ctime < self._pending.since - LAG:
            return Evidence(last, first if first != last else None)
        if stat.S_ISDIR(new[MODE]) and first:  # Its time is that of the last name in it.
            return Evidence(last if old else first)
        at = found.st_ctime
        first = first or self._interval
        is_written = 0 <= at - found.st_mtime < _RENAMED_WITHIN
        last = (found.st_mtime if is_written else at, at)
        path, before = self._earlier(change.path, found)
        is_recent = before is not None and at < (before[CTIME] / 1e9 or at) + DIRTY_FOR
        maybe_dirty = is_recent and path not in self._pending.flushed
        return Evidence(
            last,
            first if first[0] < last[0] - 2 * LAG else None,
            cache(lambda: is_written and self._has_new_bytes(change, before, maybe_dirty)),
            maybe_dirty,
        )

    def with_past(self, change: Difference) -> Difference | None:
        """Gives an old state to a file that is older than the run, yet new to its checkpoints.

        It comes from a folder that is left out or was closed, and undo must not remove it.
        Returns None if the file is no longer there to be asked its age.
        """
        path, old, new, found = change
        if old or not (new and found and new[INODE] and self._file_system.is_local):
            return change
        if (
            new[INODE] in self._by_inode
            or new[INODE] in self._pending.replaced
            or found.st_nlink > 1
        ):
            return change
        began = self._pending.began - LAG
        if not (born := self._birth(path, found)) and self._has_left(path, found):
            return None
        if new[CONTENT] in self._old_contents or (born or found.st_ctime + _COARSEST) > began:
            return change
        if new[INODE] in self._inodes:  # It was moved during the scan, which saw it twice.
            return change
        is_same = found.st_mtime <= began or not stat.S_ISREG(new[MODE])
        return change._replace(old=new if is_same else (new[MODE], f"{UNREAD}0-0-0", 0, 0, 0))

    def _earlier(self, path: str, found: os.stat_result) -> tuple[str, CachedState | None]:
        """Returns where and how the last checkpoint saw this very file. Inodes are used again."""
        was_at, before = self._by_inode.get(found.st_ino, (path, None))
        is_another = (
            before and before[CTIME] and (self._birth(path, found) or 0) > before[CTIME] / 1e9
        )
        return was_at, None if is_another else before

    def _has_new_bytes(
        self, change: Difference, before: CachedState | None, maybe_dirty: bool
    ) -> bool:
        """Returns whether the change must have taken a write that the counters would show."""
        path, old, new, found = change
        if not (new and found and new[SIZE]) or found.st_nlink > 1:
            return False
        if self._file_system.may_clone and (is_unread(new) or new[CONTENT] in self._contents):
            return False
        if before is None:
            born = self._birth(path, found)
            if born and born < self._pending.since - _RENAMED_WITHIN:  # It was moved here.
                return False
            if born and born < self._pending.began - LAG and not old:  # As from a left-out folder.
                return False
        elif before[SIZE] == new[SIZE] and (maybe_dirty or not self._file_system.counts_pages):
            return False  # A write through a mapping then moves no counter.
        with suppress(CrenelError, OSError):
            if is_unread(new) or is_unread(before):
                start = max(before[SIZE] if before else 0, new[SIZE] - _TAIL)
                with open(open_file(self._pending.root, path), "rb") as file:
                    return any(os.pread(file.fileno(), _TAIL, start))
            was = (
                self._store.read(before[CONTENT]) if before and stat.S_ISREG(before[MODE]) else b""
            )
            return not was.startswith(self._store.read(new[CONTENT]).rstrip(b"\0"))
        return False

    def _birth(self, path: str, found: os.stat_result) -> float | None:
        """Returns when an inode was made, on Linux. On macOS a program can set that time."""
        result = ctypes.create_string_buffer(_STATX.size)
        if statx := getattr(libc(), "statx", None):
            name = os.fsencode(f"{self._pending.root}/{path}")
            statx(_AT_FDCWD, name, _NO_FOLLOW, _BIRTH, result)
        mask, inode, seconds, nanoseconds = _STATX.unpack(result)
        is_known = mask & _BIRTH and inode == found.st_ino
        return (seconds * 10**9 + nanoseconds) / 1e9 if is_known else None

    def _has_left(self, path: str, found: os.stat_result) -> bool:
        try:
            return os.lstat(f"{self._pending.root}/{path}").st_ino != found.st_ino
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    @cached_property
    def _inodes(self) -> set[int]:
        return {
            state[INODE] for known in self._snapshot.folders.values() for state in known.values()
        }

    @cached_property
    def _contents(self) -> set[str]:
        return {
            state[CONTENT] for known in self._snapshot.folders.values() for state in known.values()
        }
