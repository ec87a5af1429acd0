"""Builds the private git directories of a workspace before its sandbox starts, and their mounts."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ....model.mount import Mount
from ....util import paths
from ....util.errors import CrenelError
from ... import files
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Directory
from ..user_setup.settings import hide_credentials
from .discovery import Discovery, alternates_of, discover, read_layout
from .host_repository import HostRepository
from .pair import Memory, Pair, inodes_of
from .private_clone import create, object_mounts, read_logs

REPOSITORY_LIMIT = 100
"""Any more are read-only. Each costs a few milliseconds at the start, and some `stat`s per sync."""
# Bubblewrap takes 9,000 arguments, three for each mount.
_MOUNT_LIMIT = 2000

type Logs = dict[tuple[Path, str], bytes]


@dataclass
class SyncStartup:
    workspace: Path
    folder: Path
    git: HostGit
    mounted: list[Mount]
    pairs: list[tuple[Pair, Memory, HostRepository]] = field(
        default_factory=list[tuple[Pair, Memory, HostRepository]]
    )
    mounts: list[Mount] = field(default_factory=list[Mount])
    git_dirs: list[Path] = field(default_factory=list[Path])
    work_trees: dict[Path, Path] = field(default_factory=dict[Path, Path])
    notes: list[str] = field(default_factory=list[str])
    covers: dict[Path, Path] = field(default_factory=dict[Path, Path])
    made: list[Path] = field(default_factory=list[Path])
    object_folders: dict[Path, Path] = field(default_factory=dict[Path, Path])

    def run(self, candidates: list[Path]) -> None:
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
        self.notes, self.work_trees = found.notes, found.work_trees
        self.git_dirs = [*read, *refused]
        places: dict[Path, Directory] = {}
        for common in sorted(read):
            self._create(*read[common], places)
        self._show_read_only(refused)
        for number, pointer in enumerate(found.pointers):
            paths.write_private(
                copy := self.folder / f"pointers/{number}", files.read(pointer) or b""
            )
            self.mounts.append(Mount(copy, pointer, read_only=False))
        for top in self.work_trees:  # A worktree may lie in its bare repository's folder.
            if top != self.workspace and any(up in self.git_dirs for up in top.parents):
                self.mounts += [Mount(top, top, False)] if self.workspace in top.parents else []
        for folder in gitlinks:
            self._cover(folder)
        if self.work_trees.get(self.workspace) == self.workspace:
            self.notes.append("the workspace is a bare repository: only git's data comes back")
        if len(self.mounts) > _MOUNT_LIMIT:
            raise CrenelError(
                f"{self.workspace} holds too many repositories. Run crenel in one of them"
            )

    def _read(
        self, found: Discovery
    ) -> tuple[dict[Path, tuple[HostRepository, Logs]], dict[Path, str]]:
        """Returns each repository as it stands, and why the others get no private copy."""
        read: dict[Path, tuple[HostRepository, Logs]] = {}
        refused: dict[Path, str] = {}
        tops = {
            git_dir: top for top, git_dir in reversed(found.work_trees.items()) if top != git_dir
        }
        for common, shown in found.commons.items():
            if (
                shown == [common]
                and found.work_trees.get(common)
                and self._is_tracked(common, read)
            ):
                del found.work_trees[common]
                continue
            try:
                if len(read) >= REPOSITORY_LIMIT:
                    raise GitError(f"the workspace has more than {REPOSITORY_LIMIT} repositories")
                layout = read_layout(common, {each: tops.get(each) for each in shown}, self.git)
                host = HostRepository(
                    layout, self.git, paths.make_private(self.folder), self.workspace
                )
                host.state = host.read()
                for git_dir, index in host.state.indexes.items():
                    index.gitlinks()
                    host.config(git_dir, "config.worktree")
                read[common] = host, read_logs(host)
            except (GitError, OSError) as error:
                refused[common] = reason(error)
        return read, refused

    def _is_tracked(self, bare: Path, read: dict[Path, tuple[HostRepository, Logs]]) -> bool:
        """Tells whether a bare repository is only files of another, such as a test's fixture."""
        return any(
            host.state.indexes[git_dir].value(f"{bare.relative_to(top)}/HEAD")
            for host, _ in read.values()
            for git_dir, top, _ in host.layout.shown
            if top and top in bare.parents
        )

    def _create(self, host: HostRepository, logs: Logs, places: dict[Path, Directory]) -> None:
        common, number = host.layout.common, len(self.pairs)
        if outer := next((up for up in common.parents if up in places), None):
            place = places[outer].below(str(common.relative_to(outer)))
        else:
            place = Directory(paths.make_private(self.folder / f"private/{number}"))
            self.mounts.append(Mount(place.root, common, read_only=False))
        places[common] = place
        visible = [self.workspace, *(mount.source for mount in self.mounted), *self.git_dirs]
        shown, hidden = alternates_of(common / "objects", visible)
        self.notes += [
            f"git lacks the objects that {common} borrows from {each}. To show them, add "
            f"--mount {each}:{each}:ro"
            for each in hidden
        ]
        if os.path.lexists(common / "lfs"):
            with suppress(OSError), Directory(common).opened("lfs/objects", create=True):
                pass
        mounts, borrowed = object_mounts(
            [common / "objects", *shown], number, self.folder / "blank"
        )
        self.mounts += mounts
        self.object_folders |= {mount.target: mount.source for mount in mounts}
        memory = create(host, logs, place.path, borrowed, self.workspace)
        folder = paths.make_private(self.folder / f"sync/{number}")
        self.pairs.append(
            (Pair(host.layout, place, borrowed, folder, inodes_of(common)), memory, host)
        )

    def _show_read_only(self, refused: dict[Path, str]) -> None:
        for number, common in enumerate(refused):
            self.mounts.append(Mount(common, common, read_only=True))
            self.mounts += hide_credentials(common, self.folder / f"shown/{number}", self.workspace)
        for why in dict.fromkeys(refused.values()):
            first, *others = (common for common in refused if refused[common] == why)
            subject = f"{first} and {len(others)} more are" if others else f"{first} is"
            self.notes.append(f"{subject} read-only, since {why}")

    def _cover(self, folder: Path) -> None:
        """Keeps the sandbox from making a repository where the host's `git status` would enter."""
        if os.path.lexists(folder / ".git") and folder not in self.work_trees:
            if os.path.isdir(folder / ".git"):
                self.mounts.append(Mount(folder, folder, read_only=True))
        elif folder in self.work_trees or folder in self.covers or os.path.isfile(folder):
            return
        elif files.names_in(folder):
            self.mounts.append(Mount(folder, folder, read_only=True))
            self.notes.append(f"{folder} is read-only: it is a submodule with files and no `.git`")
        else:
            missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
            with suppress(NotADirectoryError):
                folder.mkdir(parents=True, exist_ok=True)
                self.made += reversed(missing)
                private = paths.make_private(self.folder / f"covers/{len(self.covers)}")
                self.covers[folder] = private
                self.mounts.append(Mount(private, folder, read_only=False))
