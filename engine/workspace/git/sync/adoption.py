"""Rebuilds on the host the submodules and worktrees that a sandbox made, once it has gone.

Each gets a new, empty git directory, which an ordinary sync then fills with checked data.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ... import files
from ..command import GitError, make_skeleton
from ..config import ConfigEntry, HostGit, render
from ..config_allowlist import is_allowed
from ..directory import Directory
from . import refs
from .discovery import is_repository, modules_of, read_layout
from .repository_sync import RepositorySync
from .state import Layout
from .worktrees import claims, point

# The new directory has these from `make_skeleton`.
_FORMAT = (
    "core.bare",
    "core.repositoryformatversion",
    "extensions.refstorage",
    "extensions.objectformat",
)


@dataclass
class Adoption:
    workspace: Path
    git: HostGit
    held: Path
    """Holds each `.git` that was taken out of a private folder, beside a link to its work tree."""
    add: Callable[[Layout, Directory], RepositorySync]
    """Starts to sync a repository."""
    _pointers: dict[Path, Path] = field(default_factory=dict[Path, Path])

    def uncover(self, private: Path, real: Path) -> Path | None:
        """Moves what the sandbox put in an uninitialised submodule's folder to the real one.

        Returns the folder that got it instead, if the user has filled the real one meanwhile.
        """
        if not files.names_in(private):
            return None
        target = real
        is_ours = os.path.lexists(moving := private.with_suffix(".moving"))
        if is_ours:
            target = moving.readlink()
        elif files.names_in(real) or files.route(real)[1]:
            target = self.workspace / f"{real.name}-from-sandbox-{os.urandom(2).hex()}"
        if not is_ours:
            moving.symlink_to(target)
        for folder, _, _ in os.walk(private):
            if os.path.lexists(dot_git := Path(folder, ".git")):
                (place := self.held / os.urandom(6).hex()).mkdir(parents=True)
                (place / "work_tree").symlink_to(target / Path(folder).relative_to(private))
                dot_git.rename(place / "git")
        with Directory(self.workspace).opened(str(target.relative_to(self.workspace)), create=True):
            for name in files.names_in(private):
                shutil.move(private / name, target / name)
        return None if target == real else target

    def adopt(self, merges: list[RepositorySync]) -> None:
        """`merges` grows as `add` is called."""
        for place in (self.held / name for name in files.names_in(self.held)):
            work_tree, held = (place / "work_tree").readlink(), Directory(place)
            if held.names().get("git"):
                if not any(merge.pair.place == held.below("git") for merge in merges):
                    self._repository(held.below("git"), work_tree / ".git", work_tree)
            elif text := held.line("git").removeprefix("gitdir: "):
                self._pointers[work_tree] = Path(os.path.normpath(work_tree / text))
        for merge in merges:
            if merge.memory.is_removed or merge.is_replaced():
                continue
            merge.sync_worktrees(self._pointers)
            self._connect_module(merge)
            for checkout in merge.pair.layout.shown:
                private = merge.private.directory(checkout.git_dir)
                for name in modules_of(private):
                    real = checkout.git_dir / name
                    between = [up for up in real.parents if checkout.git_dir in up.parents]
                    is_known = any(each.pair.layout.common == real for each in merges)
                    if not is_known and not any(map(is_repository, between)):
                        self._repository(private.below(name), real, None)

    def _repository(self, private: Directory, real: Path, work_tree: Path | None) -> None:
        if not refs.read_one(private, "HEAD") or files.route(real)[1]:
            return
        if not is_repository(real):
            if files.names_in(real):
                raise GitError(f"{real} is in the way of a submodule")
            entries = self._config(private)
            algorithm = "sha256" if ("extensions.objectformat", "sha256") in entries else "sha1"
            make_skeleton(real, algorithm, is_bare=False)
            kept = [each for each in entries if is_allowed(*each) and each[0] not in _FORMAT]
            Directory(real).append("config", render(kept))
        layout = read_layout(real, {real: work_tree}, self.git)
        if private.names().get("reftable"):
            raise GitError(f"the new submodule {real.name} keeps its refs in a reftable")
        self.add(layout, private)

    def _connect_module(self, merge: RepositorySync) -> None:
        """Joins a submodule's git directory and the work tree that the sandbox gave it."""
        common = merge.pair.layout.common
        if any(each.work_tree for each in merge.pair.layout.shown if each.git_dir == common):
            return
        own = self._config(merge.pair.place) + self._config(merge.pair.place, "config.worktree")
        text = dict(own).get("core.worktree") or ""
        work_tree = Path(os.path.normpath(common / text))
        if "modules" in common.parts and claims(self.workspace, work_tree, common, self._pointers):
            if not any(
                key == "core.worktree" for key, _ in merge.host.own_config(common, "config")
            ):
                way = os.path.relpath(work_tree, common)
                merge.host.git().run("config", f"--file={common / 'config'}", "core.worktree", way)
            point(self.workspace, work_tree, os.path.relpath(common, work_tree))

    def _config(self, private: Directory, name: str = "config") -> list[ConfigEntry]:
        return self.git.parse(private.read(name, files.SIZE_LIMIT) or b"") or []
