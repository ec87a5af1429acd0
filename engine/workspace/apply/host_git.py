"""Asks git about the user's folder. Where git fails, or there is none, the answer is empty."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path


def ask_git(folder: Path, *arguments: str, stdin: str = "") -> str | None:
    """Returns what git prints at the top of the folder's repository, or None if it fails."""
    from ..git.command import Git, GitError
    from ..git.config import HostGit
    from ..git.repositories import enclosing

    if (found := enclosing(folder)) and (program := HostGit(folder).program):
        with suppress(GitError, OSError):
            git = Git(program, found[1], is_bare=False, work_tree=found[0])
            return git.run(*arguments, stdin=stdin)
    return None


def ignored(workspace: Path, paths: Iterable[str]) -> set[str]:
    """Returns the paths that the user's rules ignore, and that their repository does not track."""
    from ..git.repositories import git_dir_of

    @cache
    def top_of(folder: str) -> str | None:
        if os.path.realpath(folder) != folder:  # Git would refuse the whole list for this.
            return None
        if git_dir_of(Path(folder)):
            return folder
        return None if folder == "/" else top_of(os.path.dirname(folder))

    by_top: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        folder = os.path.dirname(whole := os.path.normpath(f"{workspace}/{path}"))
        if top := top_of(folder):
            by_top[top][whole.removeprefix(top).lstrip("/")] = path
    return {
        names[name]
        for top, names in by_top.items()
        for name in _ignored_in(workspace, Path(top), names)
    }


def _ignored_in(workspace: Path, top: Path, names: Iterable[str]) -> set[str]:
    """Does as `ignored` for one work tree. Given the index, git would scan it for every name."""
    ask = *_own_ignore_rules(workspace, top), "check-ignore", "--no-index", "-z", "--stdin"
    listing = ask_git(top, *ask, stdin="".join(f"./{name}\0" for name in names))
    if not listing or (index := ask_git(top, "ls-files", "-z")) is None:
        return set()
    found = {name.removeprefix("./") for name in listing.split("\0")[:-1]}
    tracked = set(index.split("\0"))
    while tracked:
        found -= tracked
        tracked = {name.rpartition("/")[0] for name in tracked if name}
    return found


def unignored_files(workspace: Path) -> list[str]:
    """Lists the paths in the workspace that its repository tracks, or does not ignore."""
    from ..git.repositories import enclosing

    if not (found := enclosing(workspace)):
        return []
    ask = *_own_ignore_rules(workspace, found[0]), "-C", str(workspace), "ls-files", "-z"
    listing = ask_git(workspace, *ask, "--cached", "--others", "--exclude-standard") or ""
    return sorted({*listing.split("\0")[:-1]})


def _own_ignore_rules(workspace: Path, top: Path) -> tuple[str, str]:
    """Returns the option that names the user's global ignore file, since their config is off."""
    from ..git.config import HostGit, ignore_file
    from ..git.repositories import git_dir_of

    settings = {each.key: each.value for each in HostGit(workspace).settings(git_dir_of(top))}
    return "-c", f"core.excludesFile={top / ignore_file(settings.get('core.excludesfile'))}"
