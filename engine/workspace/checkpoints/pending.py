"""The paths that have changed since the last checkpoint, and when."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ...errors import CrenelError
from .attribution import Evidence, FileSystem, Window
from .snapshot import Difference, Snapshot, is_unread
from .store import Store

# Seconds. An editor renames a file into place this soon after writing it.
_RENAMED_WITHIN = 1
# File times lag the true time by less than this.
_LAG = 0.012


class PendingPaths:
    def __init__(self, root: Path, snapshot: Snapshot) -> None:
        self.windows: dict[str, tuple[Window, Window]] = {}
        """For each path, when its first and its last notice were sent."""
        self.since = time.time()
        """When the last checkpoint began."""
        self.flushed: set[str] = set()
        """The files that had no dirty page when they were last saved."""
        self._root, self._snapshot = str(root), snapshot

    def note(self, changed: Iterable[str], heard: Window) -> set[str]:
        """Takes absolute paths whose notices came within `heard`, and returns those it keeps.

        All that happens in a new folder, or in one that is left out, counts as that folder's.
        """

        @cache
        def window_in(folder: str) -> Window:
            with suppress(OSError):
                at = os.lstat(f"{self._root}/{folder}").st_ctime
                return (at, at) if at >= heard[0] - _LAG else heard
            return window_in(folder.rpartition("/")[0]) if folder else heard

        noted: set[str] = set()
        for whole in (path[len(self._root) + 1 :] for path in changed):
            if path := self._snapshot.nearest_known(whole):
                window = window_in(path.rpartition("/")[0]) if path == whole else heard
                self.windows[path] = self.windows.get(path, (window,))[0], window
                noted.add(path)
        return noted

    def windows_of(self, path: str) -> tuple[Window, Window] | None:
        """Returns those of the path, or else of the nearest folder above it that has any."""
        while path and path not in self.windows:
            path = path.rpartition("/")[0]
        return self.windows.get(path)


class EvidenceFinder:
    """Gathers what is known of each change in one checkpoint, before the snapshot takes them in."""

    def __init__(
        self,
        differences: list[Difference],
        pending: PendingPaths,
        snapshot: Snapshot,
        store: Store,
        file_system: FileSystem,
    ) -> None:
        self._differences, self._pending, self._snapshot = differences, pending, snapshot
        self._store, self._may_clone = store, file_system.may_clone
        self._interval = pending.since, time.time()

    def of(self, change: Difference) -> Evidence:
        _, old, new, found = change
        first, last = self._pending.windows_of(change.path) or (None, self._interval)
        if not (found and new) or found.st_ctime < self._pending.since - _LAG:
            return Evidence(last, first if first != last else None)
        if stat.S_ISDIR(new[0]) and not old and first:  # Its time is that of the last name in it.
            return Evidence(first)
        at = found.st_ctime
        first = first or self._interval
        is_written = 0 <= at - found.st_mtime < _RENAMED_WITHIN
        last = (found.st_mtime if is_written else at, at)
        in_place = old and old[3] == new[3] and change.path not in self._pending.flushed
        return Evidence(
            last,
            first if first[0] < last[0] - 2 * _LAG else None,
            cache(lambda: is_written and self._has_new_bytes(change)),
            (old[4] / 1e9 or at) if old and in_place else None,
        )

    def _has_new_bytes(self, change: Difference) -> bool:
        _, old, new, found = change
        if not (new and found and new[2]) or is_unread(new) or found.st_nlink > 1:
            return False
        if (new[3], new[1]) in self._inodes or (self._may_clone and new[1] in self._contents):
            return False
        was_file = old and stat.S_ISREG(old[0]) and not is_unread(old)
        with suppress(CrenelError):
            before = self._store.read(old[1]) if old and was_file else b""
            return not before.startswith(self._store.read(new[1]).rstrip(b"\0"))
        return False

    @cached_property
    def _inodes(self) -> set[tuple[int, str]]:
        return {(each.old[3], each.old[1]) for each in self._differences if each.old}

    @cached_property
    def _contents(self) -> set[str]:
        return {state[1] for known in self._snapshot.folders.values() for state in known.values()}
