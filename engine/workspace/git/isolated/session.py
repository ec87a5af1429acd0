"""Starts, syncs and finishes git for the runs of one isolated copy."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....model.mount import Mount
from ....record.events import Report
from ....util import paths
from ....util.errors import CrenelError
from ... import files
from ...checkpoints.changes import GitChange
from ..command import reason
from ..directory import Directory
from ..sync.discovery import is_dependency
from ..sync.host_repository import HostRepository
from ..sync.index import Index
from ..sync.private_clone import Reflogs, create_private_dir
from ..sync.repository_sync import RepositorySync
from ..sync.startup import Startup
from ..sync.state import Key, SavedWorkspace
from ..sync.workspace_sync import WorkspaceSync
from ..user_setup.settings import user_setup
from . import pins
from .mirror import START, Mirror, SavedMirrors


class IsolatedGit:
    """Holds the mounts that give a sandbox its git, and keeps the mirrors up to date."""

    def __init__(self, saved: SavedMirrors, sync: "_MirrorSync") -> None:
        self._saved, self._sync = saved, sync
        self.mounts, self.notes = [*saved.mounts], [*saved.notes]
        self.git_dirs = saved.git_dirs
        """The user's common git directories."""
        self.system_config = ""

    @classmethod
    def start(
        cls,
        workspace: Path,
        candidates: list[Path],
        git_folder: Path,
        copied: Path,
        report: Report,
        mounted: Sequence[Mount],
    ) -> "IsolatedGit":
        """Fills a new copy's git folder from the repositories among the user's `candidates`."""
        sync = _MirrorSync(SavedWorkspace(workspace), git_folder, report)
        saved = SavedMirrors(workspace, copied)
        kept = [each for each in candidates if not is_dependency(each, workspace)]
        _MirrorStartup(sync, mounted, saved).run(kept)
        pins.remove_others(git_folder, [each for mirror in saved.mirrors for each in mirror.pins])
        for source, target, read_only in sync.mounts:
            is_work_tree = source == target and not read_only
            saved.mounts.append(
                Mount(saved.in_copy(source) if is_work_tree else source, target, read_only)
            )
        saved.git_dirs, saved.work_trees, saved.notes = sync.git_dirs, sync.work_trees, sync.notes
        saved.save(git_folder)
        started = cls(saved, sync)
        started._add_user_setup()
        return started

    @classmethod
    def reopen(cls, git_folder: Path, report: Report) -> "IsolatedGit":
        """Takes over from the copy's last run, to `finish` that or to `resume`."""
        return cls(SavedMirrors.load(git_folder), _MirrorSync.reopen(git_folder, report))

    def resume(self) -> None:
        """Prepares for another run, which gets what an undo has done to the mirrors since."""
        self._add_user_setup()
        self.sync()

    def make_mount_points(self) -> None:
        """Makes in the copy each `.git` that is mounted over, so that no back end has to."""
        saved, made = self._saved, list[Path]()
        for source, target, _ in sorted(self.mounts, key=lambda mount: mount.target):
            if saved.workspace not in target.parents or files.within(target, made):
                continue
            if source != saved.in_copy(target):
                made.append(target)
            copy, name = Directory(saved.files), str(target.relative_to(saved.workspace))
            try:
                if source.is_dir():
                    with copy.opened(name, create=True):
                        pass
                else:
                    copy.append(name, b"")
            except OSError as error:
                raise CrenelError(f"the copy has no place for {target}: {reason(error)}") from None

    def sync(self) -> list[GitChange]:
        """Syncs both ways, and returns what that changed in the mirrors."""
        return self._sync.sync()

    def finish(self) -> list[GitChange]:
        """Gives the mirrors the rest, once the sandbox has gone. Raises CrenelError if it fails."""
        return self._sync.finish()

    def take_changes(self) -> list[GitChange]:
        return self._sync.take_changes()

    def repositories(self) -> Iterator[tuple[Mirror, Path, Path]]:
        """Yields each mirror, with the git program and the private directory that go with it."""
        for mirror, sync in zip(self._saved.mirrors, self._sync.syncs, strict=True):
            yield mirror, sync.host.git().program, sync.saved.private_dir.path

    def replicate(self) -> None:
        """Notes that the sandbox has only copies of the private directories. See `take_sent`."""
        for sync in self._mirrored():
            sync.is_replicated = True

    def take_sent(self) -> bool:
        """Returns whether a sync has written to a replicated directory since the last call."""
        sent = [sync for sync in self._mirrored() if sync.has_sent]
        for sync in sent:
            sync.has_sent = False
        return bool(sent)

    def owe_indexes_again(self) -> None:
        """Has the next sync repeat its changes to the indexes, as the sandbox kept one of its own.

        Even `git status` writes the index. Call this once the sandbox's has been brought back.
        """
        for sync in self._mirrored():
            sync.owe_indexes_again()

    def _mirrored(self) -> "list[MirroredRepository]":
        return [sync for sync in self._sync.syncs if isinstance(sync, MirroredRepository)]

    def _add_user_setup(self) -> None:
        setup, folder = user_setup(self._saved.workspace), self._sync.folder / "named"
        paths.remove_tree(folder)
        self.system_config = os.fsdecode(setup.system_config())
        mounts, notes = setup.share_named_files([*self._saved.work_trees.values()], folder)
        self.mounts += mounts
        self.notes += notes


class MirroredRepository(RepositorySync):
    """Syncs one private git directory with its mirror."""

    is_replicated = has_sent = False
    _last_sent: tuple[dict[Path, Index], set[Key]] | None = None
    """The private indexes before the latest sync, and their entries that it wrote."""

    def sync(self) -> None:
        self._last_sent = None
        super().sync()

    def owe_indexes_again(self) -> None:
        if self._last_sent:
            self.private.state.indexes, keys = self._last_sent
            self.saved.outgoing |= keys
            self.private.mark_changed()

    def _send(self) -> None:
        """Packs the refs of a replica only when it must, as git's locks do not reach there."""
        if not self.is_replicated or self.saved.outgoing:
            self.has_sent = True
            keys = {key for key in self.saved.outgoing if key.kind == "index"}
            self._last_sent = self.private.state.indexes.copy(), keys
            super()._send()

    def sync_worktrees(self, pointers: dict[Path, Path] | None = None) -> None:
        """Leaves a worktree that the sandbox adds in the copy. Its branch is synced as any is."""

    def _common_shown(self) -> Path:
        return next((top / ".git" for _, top, _ in self.layout.shown if top), self.layout.common)


class _MirrorSync(WorkspaceSync):
    """Syncs with mirrors, which gain no repository and no checkout."""

    repository_sync = MirroredRepository

    def _has_new_checkouts(self) -> bool:
        return False


class _MirrorStartup(Startup):
    """Makes the private git directories, with a mirror for each and no write to the workspace."""

    def __init__(self, sync: WorkspaceSync, mounted: Sequence[Mount], saved: SavedMirrors) -> None:
        super().__init__(sync, mounted)
        self._mirrors = saved

    def _add(
        self, host: HostRepository, logs: Reflogs, place: Directory, objects: list[Path]
    ) -> None:
        pinned = [pins.pin(folder, self.folder) for folder in objects]
        mirror = self._mirrors.add(host, logs, pinned, self.folder)
        mirrored = self.sync.open_host(mirror.layout(), self.folder)
        saved = self.sync.new_state(mirrored.layout, place, self._mount_objects(pinned))
        create_private_dir(saved, host, logs, place.path, self.workspace)
        mirrored.state = saved.host = mirrored.read()
        saved.private = mirror.as_mirrored(saved.private)
        mirror.save_mark(START, mirror.as_original(mirrored.state))
        self.sync.add(saved, mirrored)

    def _protect_gitlink(self, folder: Path) -> None:
        """Does nothing, since the host's git never enters the copy."""
