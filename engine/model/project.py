"""Identifies a project: a repository with all of its worktrees, or else a plain folder."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..util import paths

# A file that only names a folder is never longer than a path.
_POINTER_LIMIT = 4096
_WORK_TREE = re.compile(r'\[core\]\n(?:\t.*\n)*?\tworktree = "?([^"\n]+)')


class Project(NamedTuple):
    workspace: Path
    git_dir: Path | None
    """Git's common directory, when the workspace is in a repository."""

    @classmethod
    def at(cls, workspace: Path) -> "Project":
        workspace = workspace.resolve()
        for folder in (workspace, *workspace.parents):
            if os.path.lexists(folder / ".git"):
                return cls(workspace, proven_common_dir(folder / ".git"))
        return cls(workspace, None)

    @property
    def folder(self) -> Path:
        """Returns the folder of the repository's main worktree, or else the workspace."""
        git_dir = self.git_dir or self.workspace / ".git"
        return git_dir.parent if git_dir.name == ".git" else git_dir

    @property
    def state(self) -> Path:
        """Returns the folder, outside the workspace, for the sandbox's home and saved rules."""
        return _state(self.git_dir or self.workspace / ".git")

    @property
    def home(self) -> Path:
        """Returns the folder that the project's sandboxes have as their home."""
        return self.state / "home"

    def states_around(self) -> list[Path]:
        """Returns the state folders of other projects that hold the workspace.

        That includes those that held it until a `.git` appeared.
        """
        names = [folder / ".git" for folder in (self.workspace, *self.workspace.parents)]
        states = (_state(name) for name in (*names, *filter(None, map(proven_common_dir, names))))
        return sorted(set(states) - {self.state})


def repositories_around(workspace: Path) -> list[Path]:
    """Returns the checkouts above a folder, innermost first. One that holds the home is none."""
    roots = (folder for folder in workspace.parents if os.path.exists(folder / ".git"))
    return [root for root in roots if not Path.home().resolve().is_relative_to(root)]


def former_workspace(path: Path) -> Path | None:
    """Returns the innermost folder around a path that is, or was, a project of Crenel's."""
    for folder in path.parents:
        if Path.home().resolve().is_relative_to(folder):  # No run starts there.
            return None
        if _state(proven_common_dir(folder / ".git") or folder / ".git").exists():
            return folder
    return None


def _state(git_dir: Path) -> Path:
    """Returns a project's state folder, named after its `.git` even before `git init` makes one."""
    return paths.state_dir() / "projects" / hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:32]


def proven_common_dir(dot_git: Path) -> Path | None:
    """Finds git's common directory without running git, and without believing the workspace.

    A sandbox can write `.git`, so a pointer to another repository counts only when that repository
    names this worktree or submodule in return.
    """
    if os.path.islink(dot_git):
        return None
    if os.path.isdir(dot_git):
        return dot_git
    entry = _pointer(dot_git, "gitdir: ")
    if not entry or entry.is_relative_to(dot_git.parent):
        return None
    if entry.parent.name == "worktrees" and _pointer(entry / "gitdir") == dot_git:
        return entry.parent.parent
    return entry if "modules" in entry.parts and _work_tree(entry) == dot_git.parent else None


def _work_tree(module: Path) -> Path | None:
    """Reads a submodule's `core.worktree`, where git writes it: in the config's first section."""
    found = _WORK_TREE.match(_head(module / "config"))
    return Path(os.path.realpath(module / found[1])) if found else None


def _pointer(file: Path, prefix: str = "") -> Path | None:
    text = _head(file)
    return Path(os.path.realpath(file.parent / text.removeprefix(prefix))) if text else None


def _head(file: Path) -> str:
    if not os.path.isfile(file):
        return ""
    with file.open("rb") as stream:
        text = os.fsdecode(stream.read(_POINTER_LIMIT)).strip()
    return "" if "\0" in text else text
