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
        identity = hashlib.sha256(os.fsencode(self.git_dir or self.workspace)).hexdigest()
        return paths.state_dir() / "projects" / identity[:32]


def _common_dir(dot_git: Path) -> Path | None:
    """Find the repository without running git, and without believing the workspace.

    A sandbox can write `.git`, so a pointer to another repository counts only when that
    repository lists this worktree in return.
    """
    if dot_git.is_symlink():
        return None
    if dot_git.is_dir():
        return dot_git
    entry = _pointer(dot_git, "gitdir: ")
    if entry and entry.parent.name == "worktrees" and _pointer(entry / "gitdir") == dot_git:
        return entry.parent.parent
    return None


def _pointer(file: Path, prefix: str = "") -> Path | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        text = os.fsdecode(stream.read(_POINTER_LIMIT)).strip()
    return None if "\0" in text else (file.parent / text.removeprefix(prefix)).resolve()
