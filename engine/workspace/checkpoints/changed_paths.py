"""Collects the paths that have changed since the last checkpoint."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from .changes import LAG, Window
from .snapshot import Snapshot


class ChangedPaths:
    """Holds those paths with the times of their events, which attribution needs."""

    def __init__(self, root: Path, snapshot: Snapshot, began: float) -> None:
        self.windows: dict[str, tuple[Window, Window]] = {}
        """For each path, when its first and its last event were sent."""
        self.began = self.since = began
        """When the run began, and when the last checkpoint did."""
        self.replaced: set[int] = set()
        """The inodes that checkpoints have seen change or go."""
        self.flushed: set[str] = set()
        """The files that had no dirty page when they were last saved."""
        self.root, self.snapshot = str(root), snapshot

    def note(self, changed: Iterable[str], heard: Window) -> set[str]:
        """Takes absolute paths whose events came within `heard`, and returns those it keeps.

        All that happens in a new folder, or in one that is left out, counts as that folder's.
        """

        @cache
        def window_in(folder: str) -> Window:
            with suppress(OSError):
                at = os.lstat(f"{self.root}/{folder}").st_ctime
                return (at, at) if at >= heard[0] - LAG else heard
            return window_in(folder.rpartition("/")[0]) if folder else heard

        noted: set[str] = set()
        for whole in (path[len(self.root) + 1 :] for path in changed):
            if path := self.snapshot.nearest_known(whole):
                window = window_in(path.rpartition("/")[0]) if path == whole else heard
                self.windows[path] = self.windows.get(path, (window,))[0], window
                noted.add(path)
        return noted

    def windows_of(self, path: str) -> tuple[Window, Window] | None:
        """Returns the windows of a path, or else of the nearest folder above it that has any."""
        while path and path not in self.windows:
            path = path.rpartition("/")[0]
        return self.windows.get(path)
