"""Follows an isolated run's copy, of which nothing reaches the user's folder until an apply.

No program of the host works in the copy, so nothing in it needs quarantine.
"""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ...config.settings import WorkspaceSettings
from ...guest.exclusions import is_in_rebuildable
from ...guest.nofollow import grant_owner
from ...model.mount import Mount
from ...record.events import Report
from ...util.text import escape_controls, first_few
from ..attribution.sandbox_activity import SandboxActivity
from ..checkpoints.changes import ToolCall, Window
from ..checkpoints.save_files import link_file
from ..checkpoints.store import Store
from ..git.directory import Directory
from ..git.isolated.session import IsolatedGit
from ..monitor_process import GitMounts
from ..monitored import MonitoredWorkspace, relative
from ..private_folder import STARTING_SNAPSHOT, PrivateFolder, RunInfo
from ..watched_tree import WatchedTree
from ..watcher import Watcher
from .layers.overlay import Overlay
from .preparation import ClaimedCopy, checkpoint_copy, left_out

if TYPE_CHECKING:
    from ..attribution.attributor import Attributor
    from ..checkpoints.snapshot import ChangedPaths


class IsolatedWorkspace(MonitoredWorkspace):
    git: IsolatedGit

    def __init__(
        self,
        claimed: ClaimedCopy,
        cap: int,
        folder: PrivateFolder,
        watcher: Watcher,
        sandboxes: SandboxActivity,
        report: Report,
    ) -> None:
        self._copy, self._mirror, has_snapshot = claimed
        self._touched = self._mirror.touched if self._mirror and has_snapshot else None
        self.origin = self._copy.workspace
        self._overlay = Overlay(self._copy.files)
        tree = WatchedTree(self._copy.files, self._copy.listings, watcher, ())
        super().__init__(tree, cap, folder, sandboxes, report)

    def prepare_git(self, mounted: tuple[Mount, ...]) -> GitMounts:
        copy, origin = self._copy, self.origin
        if mirror := self._mirror:
            candidates = sorted({origin, *mirror.repositories})
            git = IsolatedGit.start(origin, candidates, copy.git, copy.files, self._report, mounted)
            if mirror.unreadable:
                names = escape_controls(first_few(sorted(mirror.unreadable)))
                self.notes.append(f"the private copy lacks what cannot be read: {names}")
        else:
            grant_owner(copy.files, stat.S_IRUSR | stat.S_IXUSR)  # The last run may have closed it.
            git = IsolatedGit.reopen(copy.git, self._report)
            git.resume()
        git.make_mount_points()
        self._make_mount_points(mounted)
        if self._touched is not None:
            targets = (mount.target.parent for mount in (*git.mounts, *mounted))
            self._touched.update(relative(targets, origin, top=True))
        self.git = git
        self.notes += git.notes
        return GitMounts(git.mounts, git.git_dirs, git.system_config)

    def prepare_checkpoints(self, settings: WorkspaceSettings, say: Callable[[str], None]) -> None:
        """Takes the first checkpoint whatever the settings say, since an apply starts from it."""
        self.tree.survey()
        self.tree.relisted = set()
        self.history.create(self.root, self.origin)
        store = Store()
        first = checkpoint_copy(self._copy, settings, store, say, self._mirror, self._touched)
        self.start_from(first, store)
        link_file(self._copy.snapshot, self._folder.path / STARTING_SNAPSHOT)
        inode, origin = self.root.stat().st_ino, str(self.origin)
        self._folder.begin(RunInfo(str(self.root), inode, left_out(settings), origin))

    def take_over(self, since: float) -> None:
        self.git = IsolatedGit.reopen(self._copy.git, self._report)
        super().take_over(since)

    def note(self, changed: set[str], heard: Window) -> set[str]:
        """Leaves out the files that Crenel put in the place of layers as the sandbox started."""
        return super().note(self._overlay.without_flattening(changed, self.began), heard)

    def coverage(self) -> tuple[list[str], list[str]]:
        """Returns the folders that checkpoints cover despite their names, and those left out."""
        covered = self._snapshot.folders if self._snapshot else ()
        tracked = {path for path in covered if is_in_rebuildable(path)}
        tracked.update(self._mirror.tracked if self._mirror else ())
        info = self._folder.info()
        return sorted(tracked), (info and info.excluded) or []

    def sync_git(self) -> bool:
        return self._add_git_changes(self.git.sync())

    def check_repositories(self) -> None:
        """Does nothing, since the host's git never enters the copy."""

    def finish(self, tool_calls: list[ToolCall], since: float, *, expected: bool) -> None:
        """Also keeps the last checkpoint with the copy, for a run that goes on in it.

        A copy in which no change is found gets recycled, so this relies on no event.
        """
        self.tree.overflowed = True
        info = self._folder.info()
        left = (f"{self.root}/{path}" for path in (info and info.excluded) or ())
        self.note({path for path in left if _has_changed(path, self.began)}, (since, time.time()))
        super().finish(tool_calls, since, expected=expected)
        if self._snapshot and self.history.steps():
            self._snapshot.save(self._copy.snapshot)
        self.tree.save()
        if self._folder.home.exists():
            from ..replicated.home import RunHome

            RunHome(self._folder.run_id).merge_back()

    def _finish_git(self) -> None:
        try:
            self._add_git_changes(self.git.finish())
        finally:
            self._add_git_changes(self.git.take_changes())

    def _attributor(self, pending: "ChangedPaths", store: Store) -> "Attributor":
        from .attribution import CopyAttributor

        return CopyAttributor(self.history, pending, store, self._sandboxes, ())

    def _make_mount_points(self, mounted: tuple[Mount, ...]) -> None:
        """Makes the places of the user's mounts, lest a back end's doing so count as work."""
        files = Directory(self.root)
        for source, target, _ in mounted:
            for name in relative([target], self.origin):
                with suppress(OSError):  # The back end says what is wrong with the target.
                    if source.is_dir():
                        with files.opened(name, create=True):
                            pass
                    elif not (self.root / name).exists():
                        files.append(name, b"")
                self._overlay.mark_way_to(name)


def _has_changed(top: str, since: float) -> bool:
    """Says whether anything at or below a path has changed since a time. It enters no link."""
    waiting = [top]
    while waiting:
        with suppress(OSError):
            if (found := os.lstat(path := waiting.pop())).st_ctime > since:
                return True
            if stat.S_ISDIR(found.st_mode):
                waiting += (f"{path}/{name}" for name in os.listdir(path))
    return False
