"""Asks git about the user's folder. Where git fails, or there is none, the answer is empty."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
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
    from ..git.repositories import enclosing

    by_top: dict[Path, dict[str, str]] = defaultdict(dict)
    for path in paths:
        folder = (workspace / path).parent
        # Git refuses the whole list if one path lies beyond a link.
        if Path(os.path.realpath(folder)) == folder and (found := enclosing(folder)):
            by_top[found[0]][f"./{(workspace / path).relative_to(found[0])}"] = path
    answer: set[str] = set()
    for top, names in by_top.items():
        ask = *_own_ignore_rules(workspace, top), "check-ignore", "-z", "--stdin"
        listing = ask_git(top, *ask, stdin="".join(f"{name}\0" for name in names)) or ""
        answer.update(names[name] for name in listing.split("\0")[:-1])
    return answer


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
