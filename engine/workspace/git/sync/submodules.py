"""Gives each side the submodules that the other adds or initialises during a run."""

import os
import shutil
from pathlib import Path

from ....record.events import GitSyncWarning
from ....util import paths
from ....util.text import escape_controls
from ... import files
from .. import repositories
from ..command import GitError, init_repository
from ..config import ConfigEntry, render
from ..config_allowlist import for_new_repository
from ..directory import Directory
from . import refs
from .private_clone import create_private_dir, read_logs
from .repository_sync import RepositorySync
from .staging import COPIES, copy_to_sandbox
from .workspace_sync import WorkspaceSync


def give_new_to_sandbox(owner: WorkspaceSync, sync: RepositorySync) -> None:
    """Gives the sandbox each submodule of a repository that the user has finished cloning."""
    for checkout in sync.layout.shown:
        for name in repositories.modules_of(Directory(checkout.git_dir), owner.known):
            real = checkout.git_dir / name
            work_tree = repositories.configured_work_tree(real, sync.host.own_config(real))
            if not work_tree or not repositories.is_work_tree_of(owner.workspace, work_tree, real):
                continue
            owner.known.add(real)
            place = sync.private.directory(checkout.git_dir).below(name)
            if os.path.lexists(place.path) or files.within(work_tree, owner.saved.empty_submodules):
                continue  # The sandbox has, or can make, a clone of its own.
            _give_to_sandbox(owner, real, work_tree, place)


def _give_to_sandbox(owner: WorkspaceSync, real: Path, work_tree: Path, place: Directory) -> None:
    """Builds a private directory out of the sandbox's sight, and moves it to `place` once whole.

    A live sandbox can be given no mount, so the directory holds a copy of the real objects.
    """
    host = owner.read_host(real, {real: work_tree})
    saved = owner.new_state(host.layout, place, os.fsencode(f"{real / COPIES}/objects\n"))
    saved.has_copies = True
    paths.remove_tree(draft := saved.folder / "draft")
    create_private_dir(saved, host, read_logs(host), draft, owner.workspace)
    copy_to_sandbox(real, Directory(draft))
    outer, name = os.path.split(place.inner)
    with Directory(place.root).opened(outer, create=True) as fd:
        os.rename(draft, name, dst_dir_fd=fd)
    owner.add(saved, host)
    owner.save()


class NewCheckouts:
    """Rebuilds on the host the submodules and worktrees that a sandbox made, once it has gone.

    Each gets a new, empty git directory, which an ordinary sync then fills with checked data.
    """

    def __init__(self, owner: WorkspaceSync) -> None:
        self.owner, self.workspace = owner, owner.workspace
        self.held = owner.folder / "held"
        """Holds each `.git` taken out of a private folder, beside a link to its work tree."""
        self._pointers: dict[Path, Path] = {}

    def rebuild(self) -> None:
        """Rebuilds all that the workspace's repositories have gained."""
        for real, private in self.owner.saved.empty_submodules.items():
            self._move_to_host(private, real)
        for place in (self.held / name for name in files.names_in(self.held)):
            work_tree, held = (place / "work_tree").readlink(), Directory(place)
            if held.names().get("git"):
                if held.below("git") not in (sync.saved.private_dir for sync in self.owner.syncs):
                    self._rebuild_submodule(held.below("git"), work_tree / ".git", work_tree)
            elif text := held.line("git").removeprefix("gitdir: "):
                self._pointers[work_tree] = repositories.joined(work_tree, text)
        for sync in self.owner.syncs:  # It grows with each submodule that is rebuilt.
            if sync.saved.is_removed or sync.is_replaced():
                continue
            sync.sync_worktrees(self._pointers)
            self._connect_module(sync)
            for checkout in sync.layout.shown:
                private = sync.private.directory(checkout.git_dir)
                for name in repositories.modules_of(private):
                    real = checkout.git_dir / name
                    between = [up for up in real.parents if checkout.git_dir in up.parents]
                    is_known = any(each.layout.common == real for each in self.owner.syncs)
                    if not is_known and not any(map(repositories.is_repository, between)):
                        self._rebuild_submodule(private.below(name), real, None)

    def _move_to_host(self, private: Path, real: Path) -> None:
        """Moves what the sandbox put in an uninitialised submodule's folder to the real one."""
        if not files.names_in(private):
            return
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
        if target != real:
            message = f"git: you have filled {real}, so the sandbox's version is in {target}"
            self.owner.report(GitSyncWarning(msg=escape_controls(message), path=str(target)))

    def _rebuild_submodule(self, private: Directory, real: Path, work_tree: Path | None) -> None:
        if not refs.read_one(private, "HEAD") or files.route(real)[1]:
            return
        if not repositories.is_repository(real):
            if files.names_in(real):
                raise GitError(f"{real} is in the way of a submodule")
            entries = self._config(private)
            algorithm = "sha256" if ("extensions.objectformat", "sha256") in entries else "sha1"
            init_repository(real, algorithm, borrows=None, is_bare=False)
            Directory(real).append("config", render(for_new_repository(entries)))
        if private.names().get("reftable"):
            raise GitError(f"the new submodule {real.name} keeps its refs in a reftable")
        host = self.owner.read_host(real, {real: work_tree})
        saved = self.owner.new_state(host.layout, private, alternates=b"")
        if not any(key.name.startswith("refs/") for key in host.state.values):
            saved.host = host.state  # It is new, so nothing in it is a change of the user's.
        self.owner.add(saved, host)
        self.owner.save()

    def _connect_module(self, sync: RepositorySync) -> None:
        """Joins a submodule's git directory and the work tree that the sandbox gave it."""
        common, private = sync.layout.common, sync.saved.private_dir
        if any(each.work_tree for each in sync.layout.shown if each.git_dir == common):
            return
        own = self._config(private) + self._config(private, "config.worktree")
        work_tree = repositories.configured_work_tree(common, own)
        if not work_tree or "modules" not in common.parts:
            return
        if repositories.is_work_tree_of(self.workspace, work_tree, common, self._pointers):
            if "core.worktree" not in dict(sync.host.own_config(common)):
                way = os.path.relpath(work_tree, common)
                sync.host.git().run("config", f"--file={common / 'config'}", "core.worktree", way)
            repositories.write_pointer(
                self.workspace, work_tree, os.path.relpath(common, work_tree)
            )

    def _config(self, private: Directory, name: str = "config") -> list[ConfigEntry]:
        return self.owner.git.entries(private.read(name, files.SIZE_LIMIT))
