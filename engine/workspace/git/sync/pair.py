"""What a run keeps on disk about each repository, so that another process can finish its sync."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..directory import Directory
from .state import Checkout, GitState, Key, Layout

LOG_TAIL = 16 << 10
"""How many bytes at the end of the private reflog of `HEAD` are searched for new commits."""


class Pair(NamedTuple):
    """Where the two sides of a repository are."""

    layout: Layout
    place: Directory
    """The private stand-in for the common git directory."""
    borrowed: bytes
    """Its alternates file, which is empty if the sandbox made the repository."""
    folder: Path
    """Holds the staging repository and the `Memory`. No sandbox sees it."""
    inodes: tuple[int, ...]
    has_copies: bool = False
    """The sandbox has no mount of the real objects, and is given a copy of each."""


@dataclass
class Memory:
    """What a sync needs to know of those before it."""

    host: GitState
    private: GitState
    incoming: set[Key] = field(default_factory=set[Key])
    outgoing: set[Key] = field(default_factory=set[Key])
    rescues: dict[Key, Key] = field(default_factory=dict[Key, Key])
    added: set[str] = field(default_factory=set[str])
    """The remotes and submodules that came from the sandbox, which it may therefore change."""
    logged: set[str] = field(default_factory=set[str])
    """The commits in the private reflog of `HEAD` that the host is known to have."""
    checkouts: list[Checkout] = field(default_factory=list[Checkout])
    """Those that the two states describe. They replace the layout's, which are from the start."""
    own_worktrees: set[Path] = field(default_factory=set[Path])
    """The git directories of those that the sandbox added, which it may therefore remove."""
    is_removed: bool = False


def inodes_of(common: Path) -> tuple[int, ...]:
    """Identifies a git directory. A mount on `objects` keeps that number from being used again."""
    with suppress(OSError):
        is_reftable = (common / "reftable").exists()  # `git refs migrate` makes it another.
        return common.lstat().st_ino, (common / "objects").lstat().st_ino, is_reftable
    return ()
