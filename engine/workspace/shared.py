"""Protects a workspace that the sandbox shares with the user, and so writes directly.

What is particular to sharing is put together here: the quarantine of git hooks and settings while
the command runs, and the `attribution` of each change, which the checkpointer is handed.
"""

import os
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import WorkspaceSettings
from ..guest.counters import DIRTIED
from ..model.mount import Mount
from ..model.project import Project
from ..record.events import Report
from ..util import paths
from . import store_links
from .attribution.sandbox_activity import SandboxActivity
from .checkpoints.changes import GitChange, ToolCall, Window
from .checkpoints.history import History
from .exclusions import is_git
from .git.quarantine.guard import WorkTreeGuard
from .git.sync.discovery import is_dependency
from .git.sync.startup import start_sync
from .git.sync.workspace_sync import WorkspaceSync
from .private_folder import STARTING_SNAPSHOT, PrivateFolder, RunInfo
from .watched_tree import WatchedTree
from .watcher import Watcher

if TYPE_CHECKING:
    from .checkpoints.checkpointer import Checkpointer
    from .checkpoints.snapshot import Snapshot
    from .checkpoints.store import Store


class SharedWorkspace:
    """Syncs git and takes checkpoints when it is told to. The monitor decides when.

    The sandbox waits for `prepare_git`, and many runs change nothing. So the checkpoints' modules
    are imported only as they are needed.
    """

    repositories: WorkspaceSync
    guard: WorkTreeGuard

    def __init__(
        self,
        project: Project,
        cap: int,
        folder: PrivateFolder,
        watcher: Watcher,
        sandboxes: SandboxActivity,
        report: Report,
    ) -> None:
        self._project, self.root = project, project.workspace
        self.history = History(folder.run_id)
        self.store: Store | None = None
        self._snapshot: Snapshot | None = None
        self.began = time.time()
        self._cap, self._folder = cap, folder
        self._sandboxes, self._report = sandboxes, report
        self._own_folders = [paths.state_dir(), paths.config_dir()]
        self.tree = WatchedTree(self.root, project.state, watcher, self._own_folders)
        self._has_changed = False

    def prepare_git(self, mounted: tuple[Mount, ...]) -> list[Mount]:
        """Makes the private git directories, and returns what to mount beside the user's own."""
        self.tree.survey()
        root, folder, everywhere = self.root, self._folder, self._candidates()
        kept = [at for at in everywhere if not is_dependency(at, root)]
        self.repositories = start_sync(root, kept, folder.git, self._report, mounted)
        work_trees = self.repositories.work_trees
        unapplied = self.history.folder / "unapplied"
        self.guard = WorkTreeGuard.create(
            root, work_trees, everywhere, folder.guard, self._report, unapplied
        )
        return [*self.repositories.mounts, *self.guard.mounts]

    def prepare_checkpoints(self, settings: WorkspaceSettings, say: Callable[[str], None]) -> None:
        """Cuts the hard links to package stores, and takes the first checkpoint, if any."""
        relisted, self.tree.relisted = self.tree.relisted, set()
        if relisted and store_links.unshare(self._project, relisted, self.tree.folders(), say):
            self.tree.read_events()  # These changes are Crenel's own.
        self.tree.save()
        git_dirs = [
            self.root / path
            for path in self._relative(self.repositories.git_dirs)
            if not any(map(is_git, path.split("/")))
        ]
        self.tree.skip(git_dirs)
        excluded = None
        if not settings.no_checkpoints:
            leave_out = (self.root / path for path in settings.leave_out)
            excluded = self._relative([*self._own_folders, *leave_out, *git_dirs])
            from .checkpoints.save_files import initial_checkpoint
            from .checkpoints.store import Store

            store = Store()
            snapshot = initial_checkpoint(self.history, self.root, store, excluded, self._cap, say)
            self.start_from(snapshot, store)
        self._folder.begin(RunInfo(str(self.root), self.root.stat().st_ino, excluded))

    def resume(self, since: float) -> None:
        """Takes over from a run whose processes were all killed, in order to `finish` it."""
        self.repositories = WorkspaceSync.reopen(self._folder.git, self._report)
        self.guard = WorkTreeGuard.reopen(self._folder.guard, self._report)
        self.tree.survey()
        self.began, self._has_changed = since, True

    def start_from(self, snapshot: "Snapshot", store: "Store") -> None:
        """Sets what the next checkpoint is compared with. Without this, none is taken."""
        from .checkpoints.large_files import LargeFiles

        self._snapshot, self.store = snapshot, store
        self._large = LargeFiles(self.root, store, snapshot.large_files())

    def note(self, changed: set[str], heard: Window) -> set[str]:
        """Takes absolute paths that have changed, and returns those that wait for a checkpoint."""
        self._has_changed |= bool(changed)
        if changed and self.checkpointer:
            return self.checkpointer.pending.note(changed, heard)
        return set()

    def sync_git(self) -> bool:
        """Brings git up to date both ways. Returns whether the host's repositories changed."""
        return self._add_git_changes(self.repositories.sync())

    def check_repositories(self) -> None:
        """Quarantines any unsafe git hook or setting that the command has written."""
        began = time.time()
        if self.guard.check(self._candidates(), self._sandboxes.made_by_user):
            self._sandboxes.extra.append((began, time.time(), DIRTIED))

    def checkpoint(self, tool_calls: list[ToolCall], *, expected: bool) -> set[str]:
        """Takes a checkpoint, and returns the paths that the run has changed since the last."""
        unwatched = self._relative(self.tree.unwatched(), top=True)
        everything = self.tree.overflowed
        if not ((self._has_changed or unwatched or everything) and self.checkpointer):
            return set()
        changes = self.checkpointer.take(
            tool_calls, unwatched, everything=everything, expected=expected
        )
        self.tree.overflowed = False
        return {each.path for each in changes.files if each.by != "outside"}

    def finish(self, tool_calls: list[ToolCall], since: float, *, expected: bool) -> None:
        """Brings the last of git's work back and takes the last checkpoint.

        Call it once the sandbox has gone, with the time at which events were last read. Raises
        CrenelError if work could not come back.
        """
        self.note(self.tree.read_events() | self.tree.poll(), (since, time.time()))
        with self.tree.opening_closed(self.began) as closed:
            began = time.time()
            try:
                self.guard.finish(self._candidates(), self._sandboxes.made_by_user)
                self._add_git_changes(self.repositories.finish(self._candidates()))
            finally:
                self._add_git_changes(self.repositories.take_changes())
                self._sandboxes.extra.append((began, time.time(), DIRTIED))
                self.note(self.tree.read_events(), (began, time.time()))
                self.guard.check_rebuilt(self._candidates())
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
        from .attribution.attributor import Attributor
        from .checkpoints.checkpointer import Checkpointer
        from .checkpoints.snapshot import ChangedPaths

        covered = (mount.target for mount in self.guard.mounts)
        unreachable = self._relative([*covered, *self.repositories.git_dirs])
        parts = self.history, ChangedPaths(self.root, self._snapshot, self.began), self.store
        attributor = Attributor(*parts, self._sandboxes, unreachable)
        return Checkpointer(*parts, self._large, self._cap, attributor, self._report)

    def _add_git_changes(self, changes: list[GitChange]) -> bool:
        if changes and self.checkpointer:
            self.checkpointer.git_changes += changes
            self._has_changed = True
        return bool(changes)

    def _candidates(self) -> list[Path]:
        """Returns the folders that may be a work tree or a git directory."""
        return sorted(map(Path, self.tree.repositories | {str(self.root)}))

    def _relative(self, places: Iterable[Path | str], *, top: bool = False) -> list[str]:
        """Returns those that lie in the workspace, relative to it. With `top`, itself counts."""
        prefix = f"{self.root}/"
        inside = (f"{at}"[len(prefix) :] for at in places if f"{at}/".startswith(prefix))
        return [path for path in inside if path or top]
