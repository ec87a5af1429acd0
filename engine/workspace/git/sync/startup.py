"""Builds the private git directories of a workspace before its sandbox starts, and their mounts."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ....model.guest_paths import ROOT
from ....model.mount import Mount
from ....record.events import Report
from ....util import paths
from ....util.errors import CrenelError
from ....util.text import escape_controls
from ... import files
from ..command import GitError, lines, reason
from ..directory import Directory
from ..user_setup.sanitise import may_hold_credential
from ..user_setup.settings import user_setup
from .discovery import Discovery, alternates_of, discover
from .host_repository import HostRepository
from .private_clone import LFS_FOLDER, Reflogs, create_private_dir, read_logs
from .state import SavedWorkspace
from .workspace_sync import WorkspaceSync

REPOSITORY_LIMIT = 100
"""Any more are read-only. Each costs a few milliseconds at the start, and some `stat`s per sync."""
# Bubblewrap takes 9,000 arguments, three for each mount.
_MOUNT_LIMIT = 2000


def start_sync(
    workspace: Path, candidates: list[Path], folder: Path, report: Report, mounted: Sequence[Mount]
) -> WorkspaceSync:
    """Makes the private git directories in `folder`, which survives a crash.

    `candidates` are the folders with a `.git` or a `HEAD`. `mounted` are the user's own mounts,
    into which a `.git` or an alternates file may lead.
    """
    sync = WorkspaceSync(SavedWorkspace(workspace), folder, report)
    Startup(sync, mounted).run(candidates)
    return sync


class Startup:
    """Adds the repositories, mounts and notes to a new sync."""

    def __init__(self, sync: WorkspaceSync, mounted: Sequence[Mount]) -> None:
        self.sync, self.workspace, self.folder = sync, sync.workspace, sync.folder
        self.mounts, self.notes, self.mounted = sync.mounts, sync.notes, mounted

    def run(self, candidates: list[Path]) -> None:
        """Gives each repository among `candidates` a private directory, or a read-only mount."""
        try:
            self._add_all(candidates)
            self.sync.save()
        except OSError as error:
            raise CrenelError(f"cannot make a private git directory: {reason(error)}") from None
        self.notes[:] = map(escape_controls, self.notes)

    def _add_all(self, candidates: list[Path]) -> None:
        writable = [mount.source for mount in self.mounted if not mount.read_only]
        while True:
            found = discover(self.workspace, candidates, writable)
            read, refused = self._read(found)
            gitlinks = [
                checkout.work_tree / path
                for host, _ in read.values()
                for checkout in host.layout.shown
                if checkout.work_tree
                for path in host.state.indexes[checkout.git_dir].gitlinks()
                if ".." not in path.split("/") and not path.startswith("/")
            ]
            gitlinks = [each for each in gitlinks if not files.route(each)[1]]
            # The host's git enters a submodule even in a folder such as `node_modules`.
            missed = {each for each in gitlinks if os.path.lexists(each / ".git")} - {*candidates}
            if not missed:
                break
            candidates = [*candidates, *missed]
        self.notes += found.notes
        self.sync.work_trees, self.sync.git_dirs = found.work_trees, [*read, *refused]
        self.sync.known.update(read, refused)
        places: dict[Path, Directory] = {}
        for common in sorted(read):
            self._create(*read[common], places)
        self._show_read_only(refused)
        for number, pointer in enumerate(found.pointers):
            copy = self.folder / f"pointers/{number}"
            paths.write_private(copy, files.read(pointer) or b"")
            self.mounts.append(Mount(copy, pointer, read_only=False))
        for top in self.sync.work_trees:  # A worktree may lie in its bare repository's folder.
            if top != self.workspace and any(up in self.sync.git_dirs for up in top.parents):
                self.mounts += [Mount(top, top, False)] if self.workspace in top.parents else []
        for folder in gitlinks:
            self._protect_gitlink(folder)
        if self.sync.work_trees.get(self.workspace) == self.workspace:
            self.notes.append("the workspace is a bare repository: only git's data comes back")
        if len(self.mounts) > _MOUNT_LIMIT:
            raise CrenelError(
                f"{self.workspace} holds too many repositories. Run crenel in one of them"
            )

    def _read(
        self, found: Discovery
    ) -> tuple[dict[Path, tuple[HostRepository, Reflogs]], dict[Path, str]]:
        """Returns each repository as it stands, and why the others get no private copy."""
        read: dict[Path, tuple[HostRepository, Reflogs]] = {}
        refused: dict[Path, str] = {}
        tops = {
            git_dir: top for top, git_dir in reversed(found.work_trees.items()) if top != git_dir
        }
        for common, shown in found.commons.items():
            is_bare = shown == [common] and common in found.work_trees
            if is_bare and self._is_tracked(common, read):
                del found.work_trees[common]
                continue
            try:
                if len(read) >= REPOSITORY_LIMIT:
                    raise GitError(f"the workspace has more than {REPOSITORY_LIMIT} repositories")
                host = self.sync.read_host(common, {each: tops.get(each) for each in shown})
                for git_dir, index in host.state.indexes.items():
                    # If either fails, this repository is refused, and not the whole run.
                    index.gitlinks()
                    host.config(git_dir, "config.worktree")
                read[common] = host, read_logs(host)
            except (GitError, OSError) as error:
                refused[common] = reason(error)
        return read, refused

    def _is_tracked(self, bare: Path, read: dict[Path, tuple[HostRepository, Reflogs]]) -> bool:
        """Tells whether a bare repository is only files of another, such as a test's fixture."""
        return any(
            host.state.indexes[git_dir].value(f"{bare.relative_to(top)}/HEAD")
            for host, _ in read.values()
            for git_dir, top, _ in host.layout.shown
            if top and top in bare.parents
        )

    def _create(self, host: HostRepository, logs: Reflogs, places: dict[Path, Directory]) -> None:
        common, number = host.layout.common, len(self.sync.syncs)
        if outer := next((up for up in common.parents if up in places), None):
            place = places[outer].below(str(common.relative_to(outer)))
        else:
            place = Directory(paths.make_private(self.folder / f"private/{number}"))
            self.mounts.append(Mount(place.root, common, read_only=False))
        places[common] = place
        visible = [self.workspace, *(mount.source for mount in self.mounted), *self.sync.git_dirs]
        shown, hidden = alternates_of(common / "objects", visible)
        self.notes += [
            f"git lacks the objects that {common} borrows from {each}. To show them, add "
            f"--mount {each}:{each}:ro"
            for each in hidden
        ]
        self._add(host, logs, place, [common / "objects", *shown])

    def _add(
        self, host: HostRepository, logs: Reflogs, place: Directory, objects: list[Path]
    ) -> None:
        """Fills a private directory, which is to borrow from some folders of objects."""
        if os.path.lexists(host.layout.common / "lfs"):
            with suppress(OSError), Directory(host.layout.common).opened(LFS_FOLDER, create=True):
                pass
        alternates = self._mount_objects(objects)
        saved = self.sync.new_state(host.layout, place, alternates)
        create_private_dir(saved, host, logs, place.path, self.workspace)
        self.sync.add(saved, host)

    def _mount_objects(self, folders: list[Path]) -> bytes:
        """Mounts some object folders read-only, and returns an alternates file that names them."""
        mounts, number = list[Mount](), len(self.sync.syncs)
        names = (f"{number}-{at}" if at else str(number) for at in range(len(folders)))
        targets = [ROOT / "git" / name / "objects" for name in names]
        for folder, target in zip(folders, targets, strict=True):
            mounts.append(Mount(folder, target, read_only=True))
            if os.path.isfile(folder / "info/alternates"):  # Its paths are the host's.
                (blank := self.folder / "blank").touch()
                mounts.append(Mount(blank, target / "info/alternates", read_only=True))
            # Git LFS looks for files beside each alternate.
            if not files.route(lfs := folder.parent / LFS_FOLDER)[1] and lfs.is_dir():
                mounts.append(Mount(lfs, target.parent / LFS_FOLDER, read_only=True))
        self.mounts += mounts
        self.sync.saved.object_folders |= {mount.target: mount.source for mount in mounts}
        return lines(map(str, targets)).encode()

    def _show_read_only(self, refused: dict[Path, str]) -> None:
        for number, common in enumerate(refused):
            self.mounts.append(Mount(common, common, read_only=True))
            if may_hold_credential(config := files.read(common / "config") or b""):
                copy = self.folder / f"shown/{number}"
                paths.write_private(copy, user_setup(self.workspace).sanitised(config))
                self.mounts.append(Mount(copy, common / "config", read_only=True))
        for why in dict.fromkeys(refused.values()):
            first, *others = (common for common in refused if refused[common] == why)
            subject = f"{first} and {len(others)} more are" if others else f"{first} is"
            self.notes.append(f"{subject} read-only, since {why}")

    def _protect_gitlink(self, folder: Path) -> None:
        """Keeps the sandbox from making a repository where the host's `git status` would enter."""
        empty = self.sync.saved.empty_submodules
        if os.path.lexists(folder / ".git") and folder not in self.sync.work_trees:
            if os.path.isdir(folder / ".git"):
                self.mounts.append(Mount(folder, folder, read_only=True))
        elif folder in self.sync.work_trees or folder in empty or os.path.isfile(folder):
            return
        elif files.names_in(folder):
            self.mounts.append(Mount(folder, folder, read_only=True))
            self.notes.append(f"{folder} is read-only: it is a submodule with files and no `.git`")
        else:
            with suppress(NotADirectoryError):
                self.sync.saved.made += reversed(files.create_folders(folder))
                private = paths.make_private(self.folder / f"submodules/{len(empty)}")
                empty[folder] = private
                self.mounts.append(Mount(private, folder, read_only=False))
