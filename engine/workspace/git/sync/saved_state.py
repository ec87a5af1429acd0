"""Declares what a sync keeps on disk, so that another process can finish it after a crash."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..directory import Directory
from .state import GitState, Key, Layout

LOG_TAIL = 16 << 10
"""How many bytes at the end of the private reflog of `HEAD` are searched for new commits."""


@dataclass
class SavedWorkspace:
    """Holds what the sync must know of the workspace as a whole."""

    workspace: Path
    repositories: list[Path] = field(default_factory=list[Path])
    """The folder of each `SavedRepository`."""
    empty_submodules: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """Maps each uninitialised submodule's folder to the private one that is mounted over it."""
    made: list[Path] = field(default_factory=list[Path])
    """The folders that were missing, and were made as mount points."""
    object_folders: dict[Path, Path] = field(default_factory=dict[Path, Path])
    """Maps each mount of real objects to its source."""


@dataclass
class SavedRepository:
    """Holds where the two sides of a repository are, and what the last sync found in them."""

    layout: Layout
    private_dir: Directory
    """What the sandbox has in place of the common git directory."""
    alternates: bytes
    """Its alternates file, which is empty if the sandbox made the repository."""
    folder: Path
    """Holds this state and the staging repository. No sandbox sees it."""
    inodes: tuple[int, ...]
    has_copies: bool = False
    """The sandbox has no mount of the real objects, and is given a copy of each."""
    host: GitState = field(default_factory=GitState)
    private: GitState = field(default_factory=GitState)
    incoming: set[Key] = field(default_factory=set[Key])
    """What the sandbox has changed, and the host has not yet been given."""
    outgoing: set[Key] = field(default_factory=set[Key])
    rescues: dict[Key, Key] = field(default_factory=dict[Key, Key])
    """For each ref that could not keep its name, the ref that holds the sandbox's commits."""
    added: set[str] = field(default_factory=set[str])
    """The remotes and submodules that came from the sandbox, which it may therefore change."""
    logged: set[str] = field(default_factory=set[str])
    """The commits in the private reflog of `HEAD` that the host is known to have."""
    own_worktrees: set[Path] = field(default_factory=set[Path])
    """The git directories of those that the sandbox added, which it may therefore remove."""
    is_removed: bool = False
    """The sandbox has removed or wrecked the private directory, which is no longer synced."""


def inodes_of(common: Path) -> tuple[int, ...]:
    """Identifies a git directory. A mount on `objects` keeps that number from being used again."""
    with suppress(OSError):
        is_reftable = (common / "reftable").exists()  # `git refs migrate` makes it another.
        return common.lstat().st_ino, (common / "objects").lstat().st_ino, is_reftable
    return ()
