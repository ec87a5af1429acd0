"""Tells which repositories are dependencies that a tool has fetched, and may remove again.

These get no private git directory, since `rm -rf` cannot remove a mount point.
"""

import os
import re
from pathlib import Path

from ... import files
from ...exclusions import is_in_rebuildable
from ..repositories import git_dir_of
from ..user_setup.sanitise import may_hold_credential

# Folders count by name alone, since a command could put a marker file above any repository.
_BUILD_FOLDER = r"_deps|_?build([-_.].*)?|\.build|cmake-build-.*|target|out|\.lake|.*-prefix"
# Lines of a reflog. None of these makes a commit of the user's own.
_FETCHED = rb"([^\t\n]*(\t(clone|checkout|reset|pull[^:\n]*: Fast-forward)\b.*)?\n)+"


def is_dependency(folder: Path, workspace: Path) -> bool:
    """Tells whether a folder that has a `.git` or a `HEAD` is a dependency."""
    way = folder.relative_to(workspace)
    is_rebuildable = is_in_rebuildable(str(way))
    if not is_rebuildable and not any(re.fullmatch(_BUILD_FOLDER, at) for at in way.parts[:-1]):
        return False
    git_dir = git_dir_of(folder) or folder
    # Only a private git directory keeps a credential from the command.
    if may_hold_credential(files.read(git_dir / "config") or b""):
        return False
    return is_rebuildable or _is_only_fetched(git_dir, is_bare=git_dir == folder)


def _is_only_fetched(git_dir: Path, is_bare: bool) -> bool:
    """Tells whether a repository is a clone that holds no work of the user's.

    A bare one needs no reflog to prove it, since checkpoints cover its files, as they do no `.git`.
    """
    if any(os.path.lexists(git_dir / name) for name in ("commondir", "worktrees", "refs/stash")):
        return False
    is_clone = b"[remote " in (files.read(git_dir / "config") or b"")
    reflog = files.read(git_dir / "logs/HEAD") or b""
    return is_clone and (is_bare or bool(re.fullmatch(_FETCHED, reflog)))
