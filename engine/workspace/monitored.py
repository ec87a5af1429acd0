"""Defines what a monitor asks of a workspace, and holds what the shared and isolated kinds share.

That is the watch over its files, and the checkpoints after the first.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import WorkspaceSettings
from ..guest.exclusions import is_git
from ..model.mount import Mount
from ..record.events import Report
from ..util import paths
from .attribution.sandbox_activity import SandboxActivity
from .checkpoints.changes import GitChange, ToolCall, Window
from .checkpoints.history import History
from .monitor_process import GitMounts
from .private_folder import STARTING_SNAPSHOT, PrivateFolder
from .watched_tree import WatchedTree

if TYPE_CHECKING:
    from .attribution.attributor import Attributor
    from .checkpoints.checkpointer import Checkpointer
    from .checkpoints.snapshot import ChangedPaths, Snapshot
    from .checkpoints.store import Store


class MonitoredWorkspace(ABC):
    """Syncs git and takes checkpoints when it is told to. The monitor decides when.

    The sandbox waits for `prepare_git`, and many runs change nothing. So the checkpoints' modules
    are imported only as they are needed.
    """

    def __init__(
        self,
        tree: WatchedTree,
        cap: int,
        folder: PrivateFolder,
        sandboxes: SandboxActivity,
        report: Report,
    ) -> None:
        self.tree, self.root = tree, tree.root
        """`root` is the folder of the host that the command writes."""
        self.history = History(folder.run_id)
        self.store: Store | None = None
        self.notes: list[str] = []
        """Lines for the banner."""
        self._snapshot: Snapshot | None = None
        self.began = self._synced_at = time.time()
        self._cap, self._folder = cap, folder
        self._sandboxes, self._report = sandboxes, report
        self._has_changed = False
        self._flushed: set[str] = set()

    @abstractmethod
    def prepare_git(self, mounted: tuple[Mount, ...]) -> GitMounts:
        """Makes the private git directories, and returns what to mount beside the user's own."""

    @abstractmethod
    def prepare_checkpoints(self, settings: WorkspaceSettings, say: Callable[[str], None]) -> None:
        """Takes the first checkpoint, if any, and notes that the command is about to start."""

    @abstractmethod
    def sync_git(self) -> bool:
        """Follows what git has done. Returns whether there is a change for the next step."""

    @abstractmethod
    def check_repositories(self) -> None:
        """Makes harmless any git hook or setting that the command has written for the host."""

    @abstractmethod
    def _finish_git(self) -> None:
        """Does the last work on git, once the sandbox has gone."""

    @abstractmethod
    def _attributor(self, pending: "ChangedPaths", store: "Store") -> "Attributor":
        """Returns what tells the author of each change."""

    def take_over(self, since: float) -> None:
        """Takes over from a run whose processes were all killed, in order to `finish` it."""
        self.tree.survey()
        self.began, self._has_changed = since, True

    def start_from(self, snapshot: "Snapshot", store: "Store") -> None:
        """Sets what the next checkpoint is compared with. Without this, none is taken."""
        from .checkpoints.large_files import LargeFiles

        self._snapshot, self.store = snapshot, store
        self._large = LargeFiles(self.root, store, snapshot.large_files())

    def flush_recent_files(self) -> None:
        """Makes the command's next write to a lately saved file show in its counters."""
        from .attribution.rules import FileSystem
        from .checkpoints.save_files import flush_recent

        if self._snapshot and FileSystem.of(self.root).counts_pages:
            self._flushed |= flush_recent(self.root, self._snapshot, self.began)

    def note(self, changed: set[str], heard: Window) -> set[str]:
        """Takes absolute paths that have changed, and returns those that wait for a checkpoint."""
        self._has_changed |= bool(changed)
        if changed and self.checkpointer:
            return self.checkpointer.pending.note(changed, heard)
        return set()

    def checkpoint(self, tool_calls: list[ToolCall], *, expected: bool) -> set[str]:
        """Takes a checkpoint, and returns the paths that the run has changed since the last."""
        unwatched = relative(self.tree.unwatched(), self.root, top=True)
        everything = self.tree.overflowed
        if not ((self._has_changed or unwatched or everything) and self.checkpointer):
            return set()
        changes = self.checkpointer.take(
            tool_calls, unwatched, everything=everything, expected=expected
        )
        self.tree.overflowed = False
        return {each.path for each in changes.files if each.by != "outside"}

    def finish(self, tool_calls: list[ToolCall], since: float, *, expected: bool) -> None:
        """Does the last of git's work and takes the last checkpoint.

        Call it once the sandbox has gone, with the time at which events were last read. Raises
        CrenelError if some work is not yet where it belongs.
        """
        self.note(self.tree.read_events() | self.tree.poll(), (since, time.time()))
        with self.tree.opening_closed(self.began) as closed:
            try:
                self._finish_git()
            finally:
                self._last_checkpoint(closed, tool_calls, expected)

    def _last_checkpoint(
        self, closed: dict[str, int], tool_calls: list[ToolCall], expected: bool
    ) -> None:
        """Looks at every file, since a write through a hard link that is gone sent no event."""
        if self._snapshot:
            modes = {os.path.relpath(path, self.root): mode for path, mode in closed.items()}
            self._snapshot.true_modes = modes
            self.tree.overflowed |= self._has_changed
            self.checkpoint(tool_calls, expected=expected)
            # If git's work must be tried again, what has changed by then is none of the run's.
            (self._folder.path / STARTING_SNAPSHOT).unlink(missing_ok=True)

    @cached_property
    def checkpointer(self) -> "Checkpointer | None":
        """Makes the checkpointer on first use. It is None if the run takes no checkpoints."""
        if not (self._snapshot and self.store):
            return None
        from .checkpoints.checkpointer import Checkpointer
        from .checkpoints.snapshot import ChangedPaths

        pending = ChangedPaths(self.root, self._snapshot, self.began, self._flushed)
        parts = self._large, self._cap, self._attributor(pending, self.store), self._report
        return Checkpointer(self.history, pending, self.store, *parts)

    def _add_git_changes(self, changes: list[GitChange]) -> bool:
        """Takes the result of a sync, which has just ended."""
        since, self._synced_at = self._synced_at, time.time()
        if changes and self.checkpointer:
            self.checkpointer.add_git(changes, since)
            self._has_changed = True
        return bool(changes)


def own_folders() -> list[Path]:
    """Returns Crenel's own folders, which may lie in a workspace and are no part of it."""
    return [paths.state_dir(), paths.config_dir()]


def bare_repositories(git_dirs: Iterable[Path], root: Path) -> list[str]:
    """Returns the git directories in a workspace that no `.git` holds, relative to it."""
    return [path for path in relative(git_dirs, root) if not any(map(is_git, path.split("/")))]


def relative(places: Iterable[Path | str], root: Path, *, top: bool = False) -> list[str]:
    """Returns those that lie in a folder, relative to it. With `top`, the folder itself counts."""
    prefix = f"{root}/"
    inside = (f"{at}"[len(prefix) :] for at in places if f"{at}/".startswith(prefix))
    return [path for path in inside if path or top]
