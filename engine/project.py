"""A project is a repository with all of its worktrees, or else a plain folder."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from . import paths

# A file that only names a folder is never longer than a path.
_POINTER_LIMIT = 4096


@dataclass(frozen=True)
class Project:
    workspace: Path
    git_dir: Path | None
    """Git's common directory, when the workspace is in a repository."""

    @classmethod
    def at(cls, workspace: Path) -> "Project":
        workspace = workspace.resolve()
        for folder in (workspace, *workspace.parents):
            if os.path.lexists(folder / ".git"):
                return cls(workspace, _common_dir(folder / ".git"))
        return cls(workspace, None)

    @property
    def state(self) -> Path:
        """The folder, outside the workspace, for the project's home and remembered approvals."""
        return _state(self.git_dir or self.workspace / ".git")

    def states_around(self) -> list[Path]:
        """Those of the other projects that the workspace is in, or was until a `.git` appeared."""
        names = [folder / ".git" for folder in (self.workspace, *self.workspace.parents)]
        states = (_state(name) for name in (*names, *filter(None, map(_common_dir, names))))
        return sorted(set(states) - {self.state})


def _state(git_dir: Path) -> Path:
    """A plain folder goes by the `.git` that it would have, so `git init` changes nothing."""
    return paths.state_dir() / "projects" / hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:32]


def _common_dir(dot_git: Path) -> Path | None:
    """Find the repository without running git, and without believing the workspace.

    A sandbox can write `.git`, so a pointer to another repository counts only when that
    repository lists this worktree in return.
    """
    if os.path.islink(dot_git):
        return None
    if os.path.isdir(dot_git):
        return dot_git
    entry = _pointer(dot_git, "gitdir: ")
    if not entry or entry.parent.name != "worktrees" or entry.is_relative_to(dot_git.parent):
        return None
    return entry.parent.parent if _pointer(entry / "gitdir") == dot_git else None


def _pointer(file: Path, prefix: str = "") -> Path | None:
    if not os.path.isfile(file):
        return None
    with file.open("rb") as stream:
        text = os.fsdecode(stream.read(_POINTER_LIMIT)).strip()
    return None if "\0" in text else (file.parent / text.removeprefix(prefix)).resolve()
