"""Tells which folders checkpoints leave out, because a tool can rebuild them."""

import os
import stat

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
"""The folders whose changes are not even reported."""
REBUILDABLE = CACHES.union(
    ["node_modules", "bower_components", ".pnpm-store", ".venv", ".tox", ".nox"],
    [".gradle", ".terraform"],
)


def is_git(name: str) -> bool:
    """Says whether git could take this name for `.git`, as it would where case is ignored."""
    return name.lower() == ".git"


def is_whiteout(found: os.stat_result) -> bool:
    """Says whether an entry of a private copy only marks that a shared folder was removed there."""
    return stat.S_ISCHR(found.st_mode) and not found.st_rdev


def is_in_rebuildable(path: str) -> bool:
    """Returns whether any name in the path is that of a folder that a tool can rebuild."""
    return not REBUILDABLE.isdisjoint(path.split("/"))


def is_marked_rebuildable(name: str, parent: int) -> bool:
    """Says whether a folder is a Python environment or Cargo's output, by the files in it.

    A command can write such files, so this is asked only of folders that no checkpoint covers yet.
    """
    return all(
        os.access(f"{name}/{mark}", os.F_OK, dir_fd=parent, follow_symlinks=False)
        for mark in marks_of(name)
    )


def marks_of(name: str) -> list[str]:
    """Returns the files that show a folder of this name to be rebuildable."""
    return ["CACHEDIR.TAG"] if name == "target" else ["pyvenv.cfg", "bin/python"]
