"""The system-wide git configuration inside a sandbox."""

from ...project import Project
from .host import Entry, HostGit, render
from .repositories import git_dir_of

_FIXED: list[Entry] = [
    ("include.path", "/etc/gitconfig"),
    # Other worktrees are out of sight and their entries read-only, so `git gc` must pass them by.
    ("gc.worktreePruneExpire", "never"),
    ("gc.reflogExpire", "never"),
    ("gc.reflogExpireUnreachable", "never"),
]


def system_config(project: Project) -> bytes:
    """Of the user's settings, the name and address alone: the rest may hold tokens."""
    git_dir = project.git_dir and (git_dir_of(project.workspace) or project.git_dir)
    return render([*_FIXED, *HostGit(project.workspace).identity(git_dir)])
