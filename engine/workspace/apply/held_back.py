"""Tells which of a copy's changes the host's git, or Crenel itself, would run or obey."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...util import paths
from .. import files
from ..checkpoints.changes import FileChange
from ..git import repositories
from ..git.config import HostGit, user_configs

# What makes a git directory of a folder, and what git obeys in one.
_OF_A_GIT_DIR = {
    *("head", "objects", "refs", "commondir"),
    *("config", "config.worktree", "hooks", "modules", "worktrees", "rebase-merge"),
}


def obeyed_on_host(workspace: Path, changes: list[FileChange], rebuilt: set[str]) -> set[str]:
    """Returns the paths that an apply must not write. As on a Mac's disk, case is ignored.

    They are the hooks and included settings that lie in a work tree, Crenel's own folders, any
    link on the way to those, and the parts of a folder that git would take for a repository.
    `rebuilt` has the `.git` of each repository that the apply makes.
    """
    above = {folder for change in changes for folder in _folders_above(change.path)}
    own = [paths.state_dir(), paths.config_dir(), *paths.installation()]
    own = [folder for folder in own if not workspace.is_relative_to(folder.resolve())]
    routes = map(files.route, [*own, *map(Path, _hooks_and_settings(workspace, above, rebuilt))])
    obeyed = {str(path).lower() for real, links in routes for path in (real, *links)}
    own_prefixes = tuple(f"{folder.resolve()}/".lower() for folder in own)
    on_the_way = {str(folder) for path in obeyed for folder in Path(path).parents}
    made = {change.path.lower() for change in changes if change.new}
    git_dirs = {folder.lower() for folder in above if _may_be_git_dir(workspace, folder, made)}

    def is_obeyed(change: FileChange) -> bool:
        path = change.path.lower()
        whole = f"{workspace}/{path}".lower()
        if whole in obeyed or whole.startswith(own_prefixes):
            return True
        if whole in on_the_way and change.new and change.new.is_link:
            return True
        inner = (path[len(folder) :] for folder in _folders_above(path) if folder in git_dirs)
        return any(each.partition("/")[0] in _OF_A_GIT_DIR for each in inner)

    return {change.path for change in changes if is_obeyed(change)}


def _folders_above(path: str) -> Iterator[str]:
    """Yields `a/b/`, `a/` and an empty string for `a/b/c`."""
    while path:
        path = path.rpartition("/")[0]
        yield path and f"{path}/"


def _may_be_git_dir(workspace: Path, folder: str, made: set[str]) -> bool:
    def has(name: str) -> bool:
        return f"{folder}{name}".lower() in made or os.path.lexists(f"{workspace}/{folder}{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def _hooks_and_settings(workspace: Path, folders: set[str], rebuilt: set[str]) -> list[Path | str]:
    """Lists the files, which need not exist, that the repositories of these folders obey."""
    git = HostGit(workspace)
    user = repositories.config_sources(user_configs(), git)
    named: list[Path | str] = [*user.configs]
    found = [(workspace / each, repositories.git_dir_of(workspace / each)) for each in folders]
    found += (((workspace / each).parent, workspace / each) for each in rebuilt)
    for work_tree, git_dir in {*found, repositories.enclosing(workspace) or (workspace, None)}:
        if not git_dir:
            continue
        own = repositories.config_sources(repositories.configs_of(git_dir), git)
        hook_folders = [work_tree / path for path in (*user.hooks_paths, *own.hooks_paths)]
        hook_folders.append(repositories.common_dir_of(git_dir) / "hooks")
        named += own.configs
        named += (hook for at in hook_folders for hook in repositories.possible_hooks(at))
    return named
