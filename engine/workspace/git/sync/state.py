"""Models a repository's state as a mapping from keys to values, which is what a sync merges.

The `Saved` classes are kept on disk, so that another process can finish a sync after a crash.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from ..directory import Directory
from . import refs
from .index import GITLINK, Index, stages

type KeyKind = Literal["ref", "index", "stash", "operation", "file", "shallow", "config"]
"""
ref        A ref's name, and its object id or `ref: NAME`.
index      A path, and its entry as `Index.value` gives it.
stash      A stash entry's commit, and its message.
operation  A file of an unfinished merge or the like, and its text.
file       A file in `info`, and its text.
shallow    A commit whose parents are missing, and an empty text.
config     `FILE:KEY`, and the key's values with a null between them.
"""


class Key(NamedTuple):
    """Names one part of a repository's state."""

    git_dir: Path
    """The real git directory: the common one for what worktrees share."""
    kind: KeyKind
    name: str

    @property
    def section(self) -> str:
        """Returns a config key's section, such as `remote.origin`, and else an empty text."""
        return self.name.partition(":")[2].rpartition(".")[0] if self.kind == "config" else ""


type Updates = dict[Key, str | None]

UNBORN = "refs/heads/crenel-unborn"
"""What a new worktree on the host is on until it has the sandbox's `HEAD`."""
SPARSE_PATTERNS = "info/sparse-checkout"
INFO_FILES = (SPARSE_PATTERNS, "info/exclude", "info/attributes", "info/grafts")
LOG_TAIL = 16 << 10
"""How many bytes at the end of the private reflog of `HEAD` are searched for new commits."""


class Checkout(NamedTuple):
    """Describes a repository's main or linked worktree."""

    git_dir: Path
    work_tree: Path | None
    """None if the repository is bare, or a submodule that is not checked out."""
    is_shown: bool = True
    """Of a worktree outside the workspace, a sandbox learns only the `HEAD`."""


@dataclass
class Layout:
    """Describes a real repository: its git directories and its format."""

    common: Path
    checkouts: list[Checkout]
    algorithm: str
    is_reftable: bool = False
    is_bare: bool = False
    is_partial: bool = False

    @property
    def shown(self) -> list[Checkout]:
        return [checkout for checkout in self.checkouts if checkout.is_shown]


@dataclass
class GitState:
    """Holds all that a sync compares of one side of a repository."""

    values: dict[Key, str] = field(default_factory=dict[Key, str])
    """All but the index entries. Stash entries are in their order, oldest first."""
    indexes: dict[Path, Index] = field(default_factory=dict[Path, Index])

    def get(self, key: Key) -> str | None:
        git_dir, kind, name = key
        if kind == "index":
            return self.indexes[git_dir].value(name) if git_dir in self.indexes else None
        return self.values.get(key)

    def of_kind(self, git_dir: Path, kind: KeyKind) -> dict[str, str]:
        """Returns the values of one kind in one git directory, by name."""
        return select(self.values, kind, git_dir)

    def merged(self, git_dir: Path, kind: KeyKind, updates: Updates) -> dict[str, str]:
        """Returns what `of_kind` would after some updates."""
        both = self.of_kind(git_dir, kind) | select(updates, kind, git_dir)
        return {name: value for name, value in both.items() if value is not None}

    def objects(self, keys: Iterable[Key]) -> set[str]:
        """Returns the objects that the values of some keys cannot do without."""
        return {oid for key in keys for oid in objects_of(key, self.get(key))}

    def differences(self, earlier: "GitState") -> set[Key]:
        """Returns the keys whose values are not what they were in an earlier state."""
        found = {key for key, _ in self.values.items() ^ earlier.values.items()}
        for git_dir, index in self.indexes.items():
            before = earlier.indexes.get(git_dir) or Index(b"", index.algorithm)
            found.update(Key(git_dir, "index", path) for path in index.differences(before))
        return found

    def put(self, key: Key, value: str | None) -> None:
        self.values.pop(key, None)
        if value is not None:
            self.values[key] = value

    def drop(self, git_dir: Path) -> None:
        """Removes all that belongs to one git directory."""
        self.values = {key: value for key, value in self.values.items() if key.git_dir != git_dir}
        self.indexes.pop(git_dir, None)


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


def is_shared(kind: str, name: str) -> bool:
    """Tells whether all worktrees of a repository have this part of its state in common."""
    if kind == "ref":
        return refs.is_shared(name)
    return kind in ("stash", "shallow") or (kind == "config" and name.startswith("config:"))


def in_order(updates: Updates, source: GitState, target: GitState) -> Updates:
    """Sorts deletions, newest first, before the rest in the source's order, which a stash needs."""
    deleted = (key for key in reversed(target.values) if updates.get(key, "") is None)
    keys = (*deleted, *(key for key in source.values if key in updates), *updates)
    return {key: updates[key] for key in keys}


def select[T](values: Mapping[Key, T], kind: KeyKind, git_dir: Path) -> dict[str, T]:
    """Returns the values or updates of one kind in one git directory, by name."""
    return {k.name: value for k, value in values.items() if k.kind == kind and k.git_dir == git_dir}


def objects_of(key: Key, value: str | None) -> list[str]:
    """Returns the objects that a ref, a stash entry or an index entry cannot do without."""
    if value is None or key.kind not in ("ref", "stash", "index"):
        return []
    if key.kind == "index":
        return [oid for mode, oid in stages(value) if mode != GITLINK]
    return [key.name] if key.kind == "stash" else [] if refs.target(value) else [value]
