"""Keeps the log of a run's undos and redos. Each is written down before it changes anything."""

import json
from typing import Literal, NamedTuple

from ...util import paths
from ..checkpoints.changes import UNREAD, FileState
from ..checkpoints.history import History

type OperationKind = Literal["undo", "redo"]


class Operation(NamedTuple):
    """Describes one undo or redo. It is stored as JSON."""

    number: int
    """Its place in the log, from 0."""
    kind: OperationKind
    time: float
    digest: str
    """Names the stored `Changes` that it makes, from what it found to what it leaves."""
    files: list[tuple[int, str]]
    """The file changes that an undo takes back: a place in `History.steps`, and a path."""
    git: list[tuple[int, int]]
    """The git changes that it takes back: a place in `History.steps`, and one in `Changes.git`."""
    began: int
    """How many entries `History.steps` had when it began."""
    ended: int | None = None
    """How many it had at the end. None while it is under way, and if it was killed."""
    complete: bool = False
    """Whether it made every one of its changes."""

    @property
    def draft(self) -> str:
        """Returns the name that each file has while it is being written."""
        return f".crenel-undo-{self.digest[:16]}"

    def may_show_in(self, place: int) -> bool:
        """Returns whether a live run may have recorded its writes at this place of its steps.

        One checkpoint may have been under way when it ended. The next has seen everything.
        """
        return self.began <= place and (self.ended is None or place <= self.ended + 1)


def operations(history: History) -> list[Operation]:
    """Lists a run's undos and redos, oldest first."""
    files = (history.folder / "undo").glob("[0-9]*.json")
    stored = (Operation(**json.loads(file.read_bytes())) for file in files)
    return sorted(
        each._replace(files=[(n, p) for n, p in each.files], git=[(n, i) for n, i in each.git])
        for each in stored
    )


def record(history: History, operation: Operation) -> None:
    """Adds an operation or updates it, and waits until it and its changes are on the disk."""
    file = history.folder / "undo" / f"{operation.number}.json"
    changes = history.folder / "changes" / operation.digest
    paths.write_private(file, json.dumps(operation._asdict()).encode())
    for path in (changes, changes.parent, file, file.parent):
        paths.sync_path(path)


def note_copy(history: History, copy: str, original: str) -> None:
    """Notes the id of a restored unread file, which is new if the file has a new inode."""
    paths.write_private(history.folder / "undo" / copy, original.encode())


def copies(history: History) -> dict[str, str]:
    """Returns the id that each restored unread file has in the checkpoints, by its id on disk."""
    return {file.name: file.read_text() for file in (history.folder / "undo").glob(f"{UNREAD}*")}


def in_force(log: list[Operation]) -> list[Operation]:
    """Returns the undos that have not been redone, oldest first."""
    undos: list[Operation] = []
    for operation in log:
        if operation.kind == "undo":
            undos.append(operation)
        elif operation.complete:
            undos.pop()
    return undos


def written(history: History) -> set[tuple[str, FileState | None]]:
    """Returns each path and state from an undo or redo that the next checkpoint may come upon."""
    log = operations(history)
    place = len(history.steps()) if log else 0
    recent = (history.load(each.digest) for each in log if each.may_show_in(place))
    return {(change.path, change.new) for changes in recent for change in changes.files}
