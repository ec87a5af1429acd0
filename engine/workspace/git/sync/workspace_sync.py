"""Gives a sandbox a private git directory in place of each real one, and keeps the two in step."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ....model.mount import Mount
from ....record.events import GitSyncWarning, Report
from ....util import paths
from ....util.errors import CrenelError
from ....util.text import escape_controls
from ... import files
from ...checkpoints.changes import GitChange
from .. import state_file
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Busy, Directory
from .discovery import read_layout
from .host_repository import HostRepository
from .repository_sync import RepositorySync
from .saved_state import SavedRepository, SavedWorkspace, inodes_of
from .startup import SyncStartup


class WorkspaceSync:
    """Syncs all the repositories of a workspace, and adds those that appear during a run."""

    def __init__(self, saved: SavedWorkspace, folder: Path, report: Report) -> None:
        self.mounts: list[Mount] = []
        self.git_dirs: list[Path] = []
        """The real common git directories that the mounts protect."""
        self.work_trees: dict[Path, Path] = {}
        """Maps each work tree, or bare repository, to its real git directory."""
        self.notes: list[str] = []
        self._saved, self._folder, self._report = saved, folder, report
        self._git = HostGit(saved.workspace)
        self._syncs: list[RepositorySync] = []
        self._known: set[Path] = set()
        """The real git directories that have a private one, or cannot be given one."""

    @classmethod
    def create(
        cls,
        workspace: Path,
        candidates: list[Path],
        folder: Path,
        report: Report,
        mounted: Sequence[Mount] = (),
    ) -> "WorkspaceSync":
        """Makes the private git directories in `folder`, which survives a crash.

        `candidates` are the folders with a `.git` or a `HEAD`. `mounted` are the user's own mounts,
        into which a `.git` or an alternates file may lead.
        """
        made = cls(SavedWorkspace(workspace), folder, report)
        startup = SyncStartup(made._saved, folder, made._git, mounted)
        try:
            startup.run(candidates)
            for saved, host in startup.repositories:
                made._add(saved, host)
            state_file.save(folder, made._saved)
        except OSError as error:
            raise CrenelError(f"cannot make a private git directory: {reason(error)}") from None
        made.mounts, made.git_dirs = startup.mounts, startup.git_dirs
        made._known.update(startup.git_dirs)
        made.work_trees, made.notes = startup.work_trees, [*map(escape_controls, startup.notes)]
        return made

    @classmethod
    def reopen(cls, folder: Path, report: Report) -> "WorkspaceSync":
        """Returns the sync of a run whose processes were all killed, for `finish`."""
        try:
            opened = cls(state_file.load(folder, SavedWorkspace), folder, report)
        except FileNotFoundError:  # It was killed before it had a sandbox.
            return cls(SavedWorkspace(folder), folder, report)
        for each in opened._saved.repositories:
            if not opened._git.program:
                raise CrenelError(f"git is needed to bring back the work in {folder}")
            saved = state_file.load(each, SavedRepository)
            opened._syncs.append(
                RepositorySync(saved, opened._saved.workspace, opened._git, report)
            )
            for checkout in saved.layout.shown:
                for name in ("index", "shallow"):
                    Directory(checkout.git_dir).remove_stale_lock(name)
        return opened

    def sync(self) -> list[GitChange]:
        """Syncs both ways, and returns what that changed on the host."""
        for sync in self._syncs:
            if not sync.is_replaced():
                self._add_submodules(sync)
                sync.sync()
            elif (common := sync.layout.common) in self.git_dirs:
                sync.warn(f"{common} was removed or replaced on the host, and is no longer synced")
                self.git_dirs.remove(common)
                for top, git_dir in [*self.work_trees.items()]:
                    if git_dir.is_relative_to(common):
                        del self.work_trees[top]
        return self.take_changes()

    def finish(self, candidates: Sequence[Path] = ()) -> list[GitChange]:
        """Brings back what is left once the sandbox has gone, given the `candidates` of that time.

        If it raises, the folder holds work, and `take_changes` returns what did come back.
        """
        problems: list[str] = []
        for name in ("private", "submodules"):
            _grant_rights(self._folder / name)
        if self._has_new_checkouts():
            try:
                self._rebuild_new_checkouts()
            except (GitError, OSError, Busy) as error:
                problems.append(reason(error))
        for sync in reversed(self._syncs):  # A submodule is whole before a gitlink leads to it.
            try:
                sync.finish()
            except (GitError, OSError, Busy) as error:
                problems.append(f"{sync.layout.common}: {reason(error)}")
        for folder in reversed(self._saved.made):
            with suppress(OSError):
                folder.rmdir()
        self._repoint_clones(candidates)
        if problems:
            raise CrenelError(escape_controls(f"some git work did not come back ({problems[0]})"))
        return self.take_changes()

    def take_changes(self) -> list[GitChange]:
        """Returns the changes to the host that no call has returned yet."""
        return [change for sync in self._syncs for change in sync.take_changes()]

    def _add(self, saved: SavedRepository, host: HostRepository) -> None:
        """Begins to sync a repository. The caller then saves the list of them."""
        sync = RepositorySync(saved, self._saved.workspace, self._git, self._report, host)
        sync.save()
        self._syncs.append(sync)
        self._saved.repositories.append(saved.folder)

    def _new_host(self, real: Path, work_tree: Path | None) -> tuple[HostRepository, Path]:
        """Returns the host's side of a submodule that is new in this run, and a folder for it."""
        folder = paths.make_private(self._folder / f"sync/{len(self._syncs)}")
        layout = read_layout(real, {real: work_tree}, self._git)
        return HostRepository(layout, self._git, folder, self._saved.workspace), folder

    def _add_submodules(self, sync: RepositorySync) -> None:
        """Gives the sandbox the submodules that the user has added to a repository."""
        shown = sync.layout.shown
        if sync.saved.is_removed or not any(os.path.isdir(f"{at}/modules") for at, *_ in shown):
            return
        from . import submodules

        workspace, empty = self._saved.workspace, self._saved.empty_submodules
        try:
            for real, work_tree, place in submodules.added_on_host(sync, self._known, workspace):
                self._known.add(real)
                if os.path.lexists(place.path) or files.within(work_tree, empty):
                    continue  # The sandbox has, or can make, a clone of its own.
                host, folder = self._new_host(real, work_tree)
                self._add(submodules.give_to_sandbox(host, place, folder, workspace), host)
                state_file.save(self._folder, self._saved)
        except (GitError, OSError) as error:
            sync.warn(f"a new submodule has no git directory in the sandbox: {reason(error)}")

    def _has_new_checkouts(self) -> bool:
        """Tells whether the sandbox may have added a submodule or a worktree."""
        shown = ((sync, each.git_dir) for sync in self._syncs for each in sync.layout.shown)
        tops = (sync.private.directory(git_dir).path for sync, git_dir in shown)
        inner = (top / name for top in tops for name in ("modules", "worktrees"))
        return bool(self._saved.empty_submodules) or any(map(os.path.lexists, inner))

    def _rebuild_new_checkouts(self) -> None:
        from .submodules import NewCheckouts

        def add(real: Path, work_tree: Path | None, private_dir: Directory) -> None:
            host, folder = self._new_host(real, work_tree)
            saved = SavedRepository(host.layout, private_dir, b"", folder, inodes_of(real))
            found = host.read()
            if not any(key.name.startswith("refs/") for key in found.values):
                saved.host = found  # It is new, so nothing in it is a change of the user's.
            self._add(saved, host)
            state_file.save(self._folder, self._saved)

        new = NewCheckouts(self._saved.workspace, self._git, self._folder / "held", add)
        for real, private in self._saved.empty_submodules.items():
            if other := new.move_to_host(private, real):
                message = f"git: you have filled {real}, so the sandbox's version is in {other}"
                self._report(GitSyncWarning(msg=escape_controls(message), path=str(other)))
        new.rebuild(self._syncs)

    def _repoint_clones(self, candidates: Sequence[Path]) -> None:
        """Makes a local clone borrow its objects from the real folder in place of the mount."""
        workspace, name = self._saved.workspace, "objects/info/alternates"
        real = {
            bytes(target): bytes(source) for target, source in self._saved.object_folders.items()
        }
        for git_dir in (each / inner for each in candidates for inner in (".git", "")):
            with suppress(OSError, ValueError):
                directory = Directory(workspace, str(git_dir.relative_to(workspace)))
                lines = (directory.read(name) or b"").splitlines()
                if real.keys() & lines:
                    directory.write(name, b"".join(real.get(line, line) + b"\n" for line in lines))


def _grant_rights(folder: Path) -> None:
    """Gives the owner back the right to read all that the sandbox, which has gone, wrote."""
    for parent, folders, others in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *others)):
            with suppress(OSError):
                mode = os.lstat(path).st_mode
                rights = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
                if mode & rights != rights and not stat.S_ISLNK(mode):
                    os.chmod(path, stat.S_IMODE(mode) | rights)
