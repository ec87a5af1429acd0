"""Gives each side the submodules that the other adds or initialises during a run."""

import os
import shutil
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ....util import paths
from ... import files
from ..command import GitError, init_repository
from ..config import ConfigEntry, HostGit, render
from ..config_allowlist import is_allowed
from ..directory import Directory
from ..repositories import (
    configured_work_tree,
    is_repository,
    is_work_tree_of,
    joined,
    modules_of,
    write_pointer,
)
from . import refs
from .host_repository import HostRepository
from .private_clone import create_private_dir, read_logs
from .repository_sync import RepositorySync
from .saved_state import SavedRepository, inodes_of
from .staging import COPIES, copy_to_sandbox

# The new directory has these from `init_repository`.
_FORMAT = (
    "core.bare",
    "core.repositoryformatversion",
    "extensions.refstorage",
    "extensions.objectformat",
)


def added_on_host(
    sync: RepositorySync, known: Container[Path], workspace: Path
) -> Iterator[tuple[Path, Path, Directory]]:
    """Yields each finished clone's real git directory, its work tree and its private directory."""
    for checkout in sync.layout.shown:
        for name in modules_of(Directory(checkout.git_dir), known):
            real = checkout.git_dir / name
            work_tree = configured_work_tree(real, sync.host.own_config(real))
            if work_tree and is_work_tree_of(workspace, work_tree, real):
                yield real, work_tree, sync.private.directory(checkout.git_dir).below(name)


def give_to_sandbox(
    host: HostRepository, place: Directory, folder: Path, workspace: Path
) -> SavedRepository:
    """Builds a private directory in `folder`, and moves it to `place` once it is whole.

    A live sandbox can be given no mount, so the directory holds a copy of the real objects.
    """
    host.state, real = host.read(), host.layout.common
    alternates = os.fsencode(f"{real / COPIES}/objects\n")
    saved = SavedRepository(host.layout, place, alternates, folder, inodes_of(real), True)
    paths.remove_tree(draft := folder / "draft")
    create_private_dir(saved, host, read_logs(host), draft, workspace)
    copy_to_sandbox(real, Directory(draft))
    outer, name = os.path.split(place.inner)
    with Directory(place.root).opened(outer, create=True) as fd:
        os.rename(draft, name, dst_dir_fd=fd)
    return saved


@dataclass
class NewCheckouts:
    """Rebuilds on the host the submodules and worktrees that a sandbox made, once it has gone.

    Each gets a new, empty git directory, which an ordinary sync then fills with checked data.
    """

    workspace: Path
    git: HostGit
    held: Path
    """Holds each `.git` that was taken out of a private folder, beside a link to its work tree."""
    add: Callable[[Path, Path | None, Directory], None]
    """Begins to sync a real git directory, which has that work tree, with a private one."""
    _pointers: dict[Path, Path] = field(default_factory=dict[Path, Path])

    def move_to_host(self, private: Path, real: Path) -> Path | None:
        """Moves what the sandbox put in an uninitialised submodule's folder to the real one.

        Returns the folder that got it instead, if the user has filled the real one meanwhile.
        """
        if not files.names_in(private):
            return None
        # The link keeps the choice, in case this process is killed half way.
        if not os.path.lexists(moving := private.with_suffix(".moving")):
            other = self.workspace / f"{real.name}-from-sandbox-{os.urandom(2).hex()}"
            moving.symlink_to(other if files.names_in(real) or files.route(real)[1] else real)
        target = moving.readlink()
        for folder, _, _ in os.walk(private):
            if os.path.lexists(dot_git := Path(folder, ".git")):
                (place := self.held / os.urandom(6).hex()).mkdir(parents=True)
                (place / "work_tree").symlink_to(target / Path(folder).relative_to(private))
                dot_git.rename(place / "git")
        with Directory(self.workspace).opened(str(target.relative_to(self.workspace)), create=True):
            for name in files.names_in(private):
                shutil.move(private / name, target / name)
        return None if target == real else target

    def rebuild(self, syncs: list[RepositorySync]) -> None:
        """Rebuilds all that the repositories in `syncs` have gained. `add` makes that list grow."""
        for place in (self.held / name for name in files.names_in(self.held)):
            work_tree, held = (place / "work_tree").readlink(), Directory(place)
            if held.names().get("git"):
                if not any(sync.saved.private_dir == held.below("git") for sync in syncs):
                    self._rebuild_submodule(held.below("git"), work_tree / ".git", work_tree)
            elif text := held.line("git").removeprefix("gitdir: "):
                self._pointers[work_tree] = joined(work_tree, text)
        for sync in syncs:
            if sync.saved.is_removed or sync.is_replaced():
                continue
            sync.sync_worktrees(self._pointers)
            self._connect_module(sync)
            for checkout in sync.layout.shown:
                private = sync.private.directory(checkout.git_dir)
                for name in modules_of(private):
                    real = checkout.git_dir / name
                    between = [up for up in real.parents if checkout.git_dir in up.parents]
                    is_known = any(each.layout.common == real for each in syncs)
                    if not is_known and not any(map(is_repository, between)):
                        self._rebuild_submodule(private.below(name), real, None)

    def _rebuild_submodule(self, private: Directory, real: Path, work_tree: Path | None) -> None:
        if not refs.read_one(private, "HEAD") or files.route(real)[1]:
            return
        if not is_repository(real):
            if files.names_in(real):
                raise GitError(f"{real} is in the way of a submodule")
            entries = self._config(private)
            algorithm = "sha256" if ("extensions.objectformat", "sha256") in entries else "sha1"
            init_repository(real, algorithm, borrows=None, is_bare=False)
            kept = [each for each in entries if is_allowed(*each) and each[0] not in _FORMAT]
            Directory(real).append("config", render(kept))
        if private.names().get("reftable"):
            raise GitError(f"the new submodule {real.name} keeps its refs in a reftable")
        self.add(real, work_tree, private)

    def _connect_module(self, sync: RepositorySync) -> None:
        """Joins a submodule's git directory and the work tree that the sandbox gave it."""
        common, private = sync.layout.common, sync.saved.private_dir
        if any(each.work_tree for each in sync.layout.shown if each.git_dir == common):
            return
        own = self._config(private) + self._config(private, "config.worktree")
        work_tree = configured_work_tree(common, own)
        if not work_tree or "modules" not in common.parts:
            return
        if is_work_tree_of(self.workspace, work_tree, common, self._pointers):
            if "core.worktree" not in dict(sync.host.own_config(common)):
                way = os.path.relpath(work_tree, common)
                sync.host.git().run("config", f"--file={common / 'config'}", "core.worktree", way)
            write_pointer(self.workspace, work_tree, os.path.relpath(common, work_tree))

    def _config(self, private: Directory, name: str = "config") -> list[ConfigEntry]:
        return self.git.entries(private.read(name, files.SIZE_LIMIT))
