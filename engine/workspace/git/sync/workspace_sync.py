"""Gives a sandbox a private git directory in place of each real one, and keeps the two in step."""

import os
import pickle
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ....model.mount import Mount
from ....record.events import GitSyncWarning
from ....util import paths
from ....util.errors import CrenelError
from ....util.text import escape_controls
from ... import files
from ...checkpoints.changes import GitChange
from ...report import Report
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Busy, Directory
from .host_repository import HostRepository
from .pair import Memory, Pair, inodes_of
from .repository_sync import RepositorySync
from .startup import SyncStartup
from .state import GitState, Layout


@dataclass
class _Saved:
    """What another process needs in order to finish."""

    workspace: Path
    pairs: list[Pair] = field(default_factory=list[Pair])
    covers: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """Maps each uninitialised submodule's folder to the private one that is mounted over it."""
    made: list[Path] = field(default_factory=list[Path])
    """The folders that were missing, and were made as mount points."""
    object_folders: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """Maps each mount of real objects to its source."""


class WorkspaceSync:
    def __init__(
        self,
        workspace: Path,
        candidates: list[Path],
        folder: Path,
        report: Report,
        mounted: Sequence[Mount] = (),
    ) -> None:
        """`candidates` are the folders with a `.git` or a `HEAD`, and `folder` survives a crash.

        `mounted` are the user's own mounts. A `.git` or an alternates file may lead into one.
        """
        self._open(_Saved(workspace), folder, report)
        try:
            prepared = SyncStartup(workspace, folder, self._git, [*mounted])
            prepared.run(candidates)
            self._saved.covers, self._saved.made = prepared.covers, prepared.made
            self._saved.object_folders = prepared.object_folders
            for made in prepared.pairs:
                self._add(*made)
            self._save()
        except OSError as error:
            raise CrenelError(f"cannot make a private git directory: {reason(error)}") from None
        self.mounts, self.git_dirs = prepared.mounts, prepared.git_dirs
        self._known.update(self.git_dirs)
        self.work_trees, self.notes = prepared.work_trees, [*map(escape_controls, prepared.notes)]

    @classmethod
    def reopen(cls, folder: Path, report: Report) -> "WorkspaceSync":
        """Returns those of a run whose processes were all killed, for `finish`."""
        opened = cls.__new__(cls)
        try:
            saved: _Saved = pickle.loads((folder / "state").read_bytes())
        except FileNotFoundError:  # It was killed before it had a sandbox.
            saved = _Saved(folder)
        opened._open(saved, folder, report)
        opened.mounts, opened.git_dirs, opened.work_trees, opened.notes = [], [], {}, []
        if saved.pairs and not opened._git.program:
            raise CrenelError(f"git is needed to bring back the work in {folder}")
        for pair in saved.pairs:
            opened._merges.append(RepositorySync(pair, None, saved.workspace, opened._git, report))
            for checkout in pair.layout.shown:
                for name in ("index", "shallow"):
                    Directory(checkout.git_dir).remove_stale_lock(name)
        return opened

    def sync(self) -> list[GitChange]:
        """Syncs both ways, and returns what that changed on the host."""
        for merge in self._merges:
            if not merge.is_replaced():
                self._add_submodules(merge)
                merge.sync()
            elif (common := merge.pair.layout.common) in self.git_dirs:
                merge.warn(f"{common} was removed or replaced on the host, and is no longer synced")
                self.git_dirs.remove(common)
                for top in [
                    top for top, at in self.work_trees.items() if at.is_relative_to(common)
                ]:
                    del self.work_trees[top]
        return self.take_changes()

    def finish(self, candidates: Sequence[Path] = ()) -> list[GitChange]:
        """Brings back what is left once the sandbox has gone, given the `candidates` of that time.

        If it raises, the folder holds work, and `take_changes` returns what did come back.
        """
        problems: list[str] = []
        _grant_rights(self._folder)
        if self._has_new_checkouts():
            try:
                self._adopt()
            except (GitError, OSError, Busy) as error:
                problems.append(reason(error))
        for merge in reversed(self._merges):  # A submodule is whole before a gitlink leads to it.
            try:
                merge.finish()
            except (GitError, OSError, Busy) as error:
                problems.append(f"{merge.pair.layout.common}: {reason(error)}")
        for folder in reversed(self._saved.made):
            with suppress(OSError):
                folder.rmdir()
        self._repoint_clones(candidates)
        if problems:
            raise CrenelError(escape_controls(f"some git work did not come back ({problems[0]})"))
        return self.take_changes()

    def take_changes(self) -> list[GitChange]:
        """Returns the changes to the host that no call has returned yet."""
        return [change for merge in self._merges for change in merge.take_changes()]

    def _open(self, saved: _Saved, folder: Path, report: Report) -> None:
        self._saved, self._folder, self._report = saved, folder, report
        self._git = HostGit(saved.workspace)
        self._merges: list[RepositorySync] = []
        self._known: set[Path] = set()
        """The real git directories that have a private one, or cannot be given one."""

    def _save(self) -> None:
        paths.write_private(self._folder / "state", pickle.dumps(self._saved))

    def _add(
        self, pair: Pair, memory: Memory, host: HostRepository | None = None
    ) -> RepositorySync:
        merge = RepositorySync(pair, memory, self._saved.workspace, self._git, self._report, host)
        merge.save()
        self._merges.append(merge)
        self._saved.pairs.append(pair)
        return merge

    def _add_submodules(self, merge: RepositorySync) -> None:
        """Gives the sandbox those that the user has added to a repository."""
        shown = merge.pair.layout.shown
        if merge.memory.is_removed or not any(os.path.isdir(f"{at}/modules") for at, *_ in shown):
            return
        from . import submodules

        workspace = self._saved.workspace
        try:
            for real, work_tree, place in submodules.added_to(merge, self._known, workspace):
                self._known.add(real)
                if os.path.lexists(place.path) or files.within(work_tree, self._saved.covers):
                    continue  # The sandbox has, or can make, a clone of its own.
                folder = paths.make_private(self._folder / f"sync/{len(self._merges)}")
                parts = real, work_tree, place, folder, self._git, workspace
                self._add(*submodules.make_private(*parts))
                self._save()
        except (GitError, OSError) as error:
            merge.warn(f"a new submodule has no git directory in the sandbox: {reason(error)}")

    def _has_new_checkouts(self) -> bool:
        """Tells whether the sandbox may have added a submodule or a worktree."""
        tops = (
            m.private.directory(each.git_dir).path
            for m in self._merges
            for each in m.pair.layout.shown
        )
        inner = (top / name for top in tops for name in ("modules", "worktrees"))
        return bool(self._saved.covers) or any(map(os.path.lexists, inner))

    def _adopt(self) -> None:
        from .adoption import Adoption

        def add(layout: Layout, place: Directory) -> RepositorySync:
            folder = self._folder / f"sync/{len(self._merges)}"
            pair = Pair(layout, place, b"", paths.make_private(folder), inodes_of(layout.common))
            merge = self._add(pair, Memory(GitState(), GitState()))
            found = merge.host.read()
            if not any(key[2].startswith("refs/") for key in found.values):
                merge.host.state = found  # It is new, so nothing in it is a change of the user's.
                merge.save()
            self._save()
            return merge

        adoption = Adoption(self._saved.workspace, self._git, self._folder / "held", add)
        for real, private in self._saved.covers.items():
            if other := adoption.uncover(private, real):
                message = f"git: you have filled {real}, so the sandbox's version is in {other}"
                self._report(GitSyncWarning(msg=escape_controls(message), path=str(other)))
        adoption.adopt(self._merges)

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
    for parent, folders, others in (
        each for top in ("private", "covers") for each in os.walk(folder / top)
    ):
        for path in (os.path.join(parent, name) for name in (*folders, *others)):
            with suppress(OSError):
                mode = os.lstat(path).st_mode
                rights = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
                if mode & rights != rights and not files.link_at(Path(path)):
                    os.chmod(path, stat.S_IMODE(mode) | rights)
