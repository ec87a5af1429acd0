"""Gives a sandbox a private git directory in place of each real one, and keeps the two in step."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ....model.mount import Mount
from ....record.events import Report
from ....util import paths
from ....util.errors import CrenelError
from ....util.text import escape_controls
from ...checkpoints.changes import GitChange
from .. import state_file
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Busy, Directory
from .discovery import read_layout
from .host_repository import HostRepository
from .repository_sync import RepositorySync
from .state import Layout, SavedRepository, SavedWorkspace, inodes_of


class WorkspaceSync:
    """Syncs all the repositories of a workspace. `startup` and `submodules` add them."""

    repository_sync = RepositorySync

    def __init__(self, saved: SavedWorkspace, folder: Path, report: Report) -> None:
        self.mounts: list[Mount] = []
        self.git_dirs: list[Path] = []
        """The real common git directories that the mounts protect."""
        self.work_trees: dict[Path, Path] = {}
        """Maps each work tree, or bare repository, to its real git directory."""
        self.notes: list[str] = []
        self.saved, self.workspace = saved, saved.workspace
        self.folder, self.report = folder, report
        self.git = HostGit(saved.workspace)
        self.syncs: list[RepositorySync] = []
        self.known: set[Path] = set()
        """The real git directories that have a private one, or cannot be given one."""

    @classmethod
    def reopen(cls, folder: Path, report: Report) -> Self:
        """Returns the sync of a run whose processes were all killed, for `finish`."""
        try:
            opened = cls(state_file.load(folder, SavedWorkspace), folder, report)
        except FileNotFoundError:  # It was killed before it had a sandbox.
            return cls(SavedWorkspace(folder), folder, report)
        for each in opened.saved.repositories:
            if not opened.git.program:
                raise CrenelError(f"git is needed to bring back the work in {folder}")
            saved = state_file.load(each, SavedRepository)
            host = opened.open_host(saved.layout, each)
            opened.syncs.append(cls.repository_sync(saved, host, opened.workspace, report))
            for checkout in saved.layout.shown:
                for name in ("index", "shallow"):
                    Directory(checkout.git_dir).remove_stale_lock(name)
        return opened

    def sync(self) -> list[GitChange]:
        """Syncs both ways, and returns what that changed on the host."""
        for sync in self.syncs:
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
            _grant_rights(self.folder / name)
        if self._has_new_checkouts():
            from .submodules import NewCheckouts

            try:
                NewCheckouts(self).rebuild()
            except (GitError, OSError, Busy) as error:
                problems.append(reason(error))
        for sync in reversed(self.syncs):  # A submodule is whole before a gitlink leads to it.
            try:
                sync.finish()
            except (GitError, OSError, Busy) as error:
                problems.append(f"{sync.layout.common}: {reason(error)}")
        for folder in reversed(self.saved.made):
            with suppress(OSError):
                folder.rmdir()
        self._repoint_clones(candidates)
        if problems:
            raise CrenelError(escape_controls(f"some git work did not come back ({problems[0]})"))
        return self.take_changes()

    def take_changes(self) -> list[GitChange]:
        """Returns the changes to the host that no call has returned yet."""
        return [change for sync in self.syncs for change in sync.take_changes()]

    def read_host(self, common: Path, shown: dict[Path, Path | None]) -> HostRepository:
        """Reads a real repository, given the work tree of each git directory that is shown."""
        host = self.open_host(read_layout(common, shown, self.git), paths.make_private(self.folder))
        host.state = host.read()
        return host

    def open_host(self, layout: Layout, scratch: Path) -> HostRepository:
        return HostRepository(layout, self.git, scratch, self.workspace)

    def new_state(self, layout: Layout, private: Directory, alternates: bytes) -> SavedRepository:
        """Returns the saved state of the next repository to `add`, and makes its folder."""
        folder = paths.make_private(self.folder / f"sync/{len(self.syncs)}")
        return SavedRepository(layout, private, alternates, folder, inodes_of(layout.common))

    def add(self, saved: SavedRepository, host: HostRepository) -> None:
        """Begins to sync a repository. The caller then calls `save`."""
        sync = self.repository_sync(saved, host, self.workspace, self.report)
        sync.save()
        self.syncs.append(sync)
        self.saved.repositories.append(saved.folder)

    def save(self) -> None:
        state_file.save(self.folder, self.saved)

    def _add_submodules(self, sync: RepositorySync) -> None:
        """Gives the sandbox the submodules that the user has added to a repository."""
        shown = sync.layout.shown
        if sync.saved.is_removed or not any(os.path.isdir(f"{at}/modules") for at, *_ in shown):
            return
        from .submodules import give_new_to_sandbox

        try:
            give_new_to_sandbox(self, sync)
        except (GitError, OSError) as error:
            sync.warn(f"a new submodule has no git directory in the sandbox: {reason(error)}")

    def _has_new_checkouts(self) -> bool:
        """Tells whether the sandbox may have added a submodule or a worktree."""
        shown = ((sync, each.git_dir) for sync in self.syncs for each in sync.layout.shown)
        tops = (sync.private.directory(git_dir).path for sync, git_dir in shown)
        inner = (top / name for top in tops for name in ("modules", "worktrees"))
        return bool(self.saved.empty_submodules) or any(map(os.path.lexists, inner))

    def _repoint_clones(self, candidates: Sequence[Path]) -> None:
        """Makes a local clone borrow its objects from the real folder in place of the mount."""
        name, mounts = "objects/info/alternates", self.saved.object_folders
        real = {bytes(target): bytes(source) for target, source in mounts.items()}
        for git_dir in (each / inner for each in candidates for inner in (".git", "")):
            with suppress(OSError, ValueError):
                directory = Directory(self.workspace, str(git_dir.relative_to(self.workspace)))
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
