"""Declares the messages between a supervisor and its workspace monitor, in their order of use.

The monitor also sends `StartProgress`, `Failed`, and any event for the record.
"""

from ..guest.channel import Handover, Message
from ..guest.protocol import WorkspaceListing


class GitPrepared(Message):
    """Holds a `GitMounts`, as text."""

    mounts: list[tuple[str, str, bool]]
    git_dirs: list[str]
    config: str


class FirstCheckpointTaken(Handover):
    """Brings descriptors, of which none is readable as long as nothing can have changed.

    They are the watcher's, and then a pipe that ends before the monitor reads from that.
    """

    notes: list[str]
    """Lines for the banner."""
    listing: WorkspaceListing
    listed_ns: int


class ReplicatedTree(Message):
    """Describes a file or folder of the host that is sent into a sandbox's volume."""

    name: str
    """Its path in the volume."""
    source: str
    """If this is empty, the tree is a folder that has only its mount points."""
    writable: bool
    mount_points: dict[str, int]
    """The paths in it that are sent as empty and never come back, each with its type and mode."""


class Denials(Message):
    """Says which paths of the user's folders the `fs deny` rules cover."""

    expressions: list[str]
    """Each matches the start of a covered path with `/` appended, even one that no file has now."""
    bases: list[str]
    """The paths at or below which those can match."""
    paths: list[str]
    """The files and folders that are covered now, under each of their names."""


class SendTrees(Handover):
    """Brings the stream to the file server of a sandbox that shares no disk with the host."""

    zone: str
    """It is empty for the command's own sandbox."""
    trees: list[ReplicatedTree]
    denials: Denials


class SendHomes(Message):
    """Asks for the settings and logins to follow that were put into the homes meanwhile."""


class TreesSent(Message):
    """Answers either of the two requests above."""


class CommandStarting(Handover):
    """Brings the channel of each init, by which the monitor can tell when its sandbox ends."""


class ToolCallsOpen(Message):
    tool_calls: list[tuple[str, str]]
    """Here and below, each one's span id and label."""


class TakeCheckpoint(Message):
    tool_calls: list[tuple[str, str]]


class CheckpointTaken(Message):
    pass


class SecretFilesChanged(Message):
    """Names files a moment after their change, including those that no `SecretWatch` follows."""

    paths: list[str]


class TransferFailed(Message):
    """Says that changes in the sandbox cannot be brought back, so the run must end as failed."""

    error: str


class SandboxEnded(Message):
    """Asks for the last checkpoint. It is answered by `WorkspaceFinished`."""

    tool_calls: list[tuple[str, str]]


class WorkspaceFinished(Message):
    files: dict[str, int]
    """How many files and links the run created, changed and deleted, all told."""
    lines: list[str]
    """What the exit summary says of them. They are safe to show."""
