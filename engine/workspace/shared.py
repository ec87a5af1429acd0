"""Protects a workspace that the sandbox shares with the user, and so writes directly.

What is particular to sharing is put together here: the sync of git both ways, the quarantine of git
hooks and settings while the command runs, and the `attribution` of each change.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import WorkspaceSettings
from ..guest.counters import DIRTIED
from ..model.mount import Mount
from ..model.project import Project
from ..record.events import Report
from . import store_links
from .attribution.sandbox_activity import SandboxActivity
from .git.quarantine.guard import WorkTreeGuard
from .git.sync.discovery import is_dependency
from .git.sync.startup import start_sync
from .git.sync.workspace_sync import WorkspaceSync
from .monitor_process import GitMounts
from .monitored import MonitoredWorkspace, bare_repositories, own_folders, relative
from .private_folder import PrivateFolder, RunInfo
from .watched_tree import WatchedTree, listings_file
from .watcher import Watcher

if TYPE_CHECKING:
    from .attribution.attributor import Attributor
    from .checkpoints.snapshot import ChangedPaths
    from .checkpoints.store import Store


class SharedWorkspace(MonitoredWorkspace):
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
        tree = WatchedTree(project.workspace, listings_file(project), watcher, own_folders())
        super().__init__(tree, cap, folder, sandboxes, report)
        self._project = project

    def prepare_git(self, mounted: tuple[Mount, ...]) -> GitMounts:
        self.tree.survey()
        root, folder, everywhere = self.root, self._folder, self._candidates()
        kept = [at for at in everywhere if not is_dependency(at, root)]
        self.repositories = sync = start_sync(root, kept, folder.git, self._report, mounted)
        unapplied = self.history.folder / "unapplied"
        self.guard = guard = WorkTreeGuard.create(
            root, sync.work_trees, everywhere, folder.guard, self._report, unapplied
        )
        self.notes += [*sync.notes, *guard.notes]
        return GitMounts([*sync.mounts, *guard.mounts], sync.git_dirs, guard.system_config)

    def prepare_checkpoints(self, settings: WorkspaceSettings, say: Callable[[str], None]) -> None:
        """Also cuts the hard links to package stores."""
        relisted, self.tree.relisted = self.tree.relisted, set()
        if relisted and store_links.unshare(self._project, relisted, self.tree.folders(), say):
            self.tree.read_events()  # These changes are Crenel's own.
        self.tree.save()
        root = self.root
        git_dirs = [root / path for path in bare_repositories(self.repositories.git_dirs, root)]
        self.tree.skip(git_dirs)
        excluded = None
        if not settings.no_checkpoints:
            leave_out = (root / path for path in settings.leave_out)
            excluded = relative([*own_folders(), *leave_out, *git_dirs], root)
            from .checkpoints.save_files import initial_checkpoint
            from .checkpoints.store import Store

            store = Store()
            snapshot = initial_checkpoint(self.history, root, store, excluded, self._cap, say)
            self.start_from(snapshot, store)
        self._folder.begin(RunInfo(str(root), root.stat().st_ino, excluded))

    def take_over(self, since: float) -> None:
        self.repositories = WorkspaceSync.reopen(self._folder.git, self._report)
        self.guard = WorkTreeGuard.reopen(self._folder.guard, self._report)
        super().take_over(since)

    def sync_git(self) -> bool:
        """Brings git up to date both ways. Returns whether the host's repositories changed."""
        return self._add_git_changes(self.repositories.sync())

    def check_repositories(self) -> None:
        """Quarantines any unsafe git hook or setting that the command has written."""
        began = time.time()
        if self.guard.check(self._candidates(), self._sandboxes.made_by_user):
            self._sandboxes.extra.append((began, time.time(), DIRTIED))

    def _finish_git(self) -> None:
        began = time.time()
        try:
            self.guard.finish(self._candidates(), self._sandboxes.made_by_user)
            self._add_git_changes(self.repositories.finish(self._candidates()))
        finally:
            self._add_git_changes(self.repositories.take_changes())
            self._sandboxes.extra.append((began, time.time(), DIRTIED))
            self.note(self.tree.read_events(), (began, time.time()))
            self.guard.check_rebuilt(self._candidates())

    def _attributor(self, pending: "ChangedPaths", store: "Store") -> "Attributor":
        from .attribution.attributor import Attributor

        covered = (mount.target for mount in self.guard.mounts)
        unreachable = relative([*covered, *self.repositories.git_dirs], self.root)
        return Attributor(self.history, pending, store, self._sandboxes, unreachable)

    def _candidates(self) -> list[Path]:
        """Returns the folders that may be a work tree or a git directory."""
        return sorted(map(Path, self.tree.repositories | {str(self.root)}))
