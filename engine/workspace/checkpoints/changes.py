"""Defines the values that checkpoints are made of: a path's state, a change to it, and a step."""

import os
import stat
from typing import Literal, NamedTuple

type Author = Literal["command", "outside", "unknown"]

type Window = tuple[float, float]
"""The earliest and the latest time at which something may have happened."""

LAG = 0.012
"""File times and CPU counters lag the true time by up to a tick of the kernel: these seconds."""
ROOT = "."
"""The path of the workspace itself."""
UNREAD = "unread-"
"""Starts the content id of a file that was not read, such as a large one. The rest is its stat."""


class FileState(NamedTuple):
    """Describes a file, link or folder at one moment."""

    mode: int
    """As `st_mode`: the type and the permissions."""
    content: str = ""
    """A file's content id, which is its SHA-256 in hex as a rule, or a link's target."""
    size: int = 0

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class FileChange(NamedTuple):
    """Describes a change to one path. If a folder comes or goes, each path in it has one too."""

    path: str
    """Relative to the workspace, as `os.fsdecode` gives it."""
    old: FileState | None
    new: FileState | None
    by: Author = "command"

    @property
    def verb(self) -> Literal["created", "changed", "deleted"]:
        return "deleted" if self.new is None else "created" if self.old is None else "changed"

    @property
    def is_of_folder(self) -> bool:
        """Returns whether no file or link is involved."""
        return all(state.is_folder for state in (self.old, self.new) if state)

    def without_folders(self) -> "FileChange":
        """Returns the change as it concerns files and links, with a folder taken as absent."""
        path, old, new, by = self
        if old and old.is_folder:
            return FileChange(path, None, None if new and new.is_folder else new, by)
        return FileChange(path, old, None, by) if new and new.is_folder else self


class GitChange(NamedTuple):
    """Describes a change that the sandbox's git made to one of the host's repositories."""

    git_dir: str
    """The absolute path of the host's git directory; a linked worktree has its own."""
    kind: str
    """`ref` (`HEAD` included) or `index`, or another that `git.revert` knows."""
    name: str
    """The ref's full name, or the path of the index entry relative to its work tree."""
    old: str | None
    new: str | None
    """None if absent. A ref's value is an object id, or `ref: NAME` if it is symbolic."""


class ToolCall(NamedTuple):
    """Names a tool call that a step belongs to."""

    span_id: str
    label: str
    """Redacted, as in `Bash: make test`."""


class Changes(NamedTuple):
    """Holds all that differs between two checkpoints."""

    files: list[FileChange]
    """Sorted by path, whoever made them."""
    git: list[GitChange]
    """In the order in which they were made."""
    left_out: list[str]
    """The folders that checkpoints leave out, and in which something changed."""


class Step(NamedTuple):
    """Sums up some stored `Changes`, so that a list of steps need not load them."""

    number: int
    """From 1. It is 0 where all changes came from outside, which is no step of the run."""
    time: float
    tool_calls: list[ToolCall]
    digest: str
    """The SHA-256 of its stored `Changes`, which the signed record holds too."""
    files: int
    """How many files and links it changed. This and the next two leave out changes from outside."""
    added: int
    removed: int
    """Lines."""


def is_unread(state: tuple[int, str, *tuple[int, ...]] | None) -> bool:
    """Returns whether a `FileState` or `CachedState` is of a file whose content was not read."""
    return state is not None and stat.S_ISREG(state[0]) and state[1].startswith(UNREAD)


def unread_id(found: os.stat_result) -> str:
    """Returns the content id of a file that is not read. It survives a rename and a `chmod`."""
    return f"{UNREAD}{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"


def unread_stat(state: FileState) -> tuple[int, int, int]:
    """Returns the inode, size and time in nanoseconds that `unread_id` put into a content id."""
    inode, size, time = map(int, state.content.removeprefix(UNREAD).split("-", 2))
    return inode, size, time


def file_type(state: FileState | None) -> int:
    """Returns the type bits of the mode, or 0 where there is nothing."""
    return stat.S_IFMT(state.mode) if state else 0


def same_content(one: FileState | None, other: FileState | None) -> bool:
    """Returns whether they differ in their permissions at most."""
    if one is None or other is None or file_type(one) != file_type(other):
        return one is other
    return one.content == other.content


def same(one: FileState | None, other: FileState | None) -> bool:
    """Returns whether they are equal in all that can be restored, which a link's mode is not."""
    if one is None or other is None:
        return one is other
    return (one.mode == other.mode or one.is_link) and same_content(one, other)
