"""Stores a run's steps on disk, with the log of its undos and redos.

Only the run's workspace monitor adds steps. An undo or redo is logged before it changes anything.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Literal, NamedTuple, NotRequired, TypedDict

from ...util import paths
from ...util.errors import CrenelError
from .changes import UNREAD, Changes, FileChange, FileState, GitChange, Step, ToolCall

FORMAT = 1
APPLIES = "applies"
"""The folder, within an isolated run's, of its `ApplyLog`."""

_HEADER, _STEPS, _CHANGES, _UNDO = "run.json", "steps.jsonl", "changes", "undo"


type OperationKind = Literal["undo", "redo", "apply"]


class Operation(NamedTuple):
    """Describes one undo, redo or apply. It is stored as JSON."""

    number: int
    """Its place in the log, from 0."""
    kind: OperationKind
    time: float
    digest: str
    """Names the stored `Changes` that it makes, from what it found to what it leaves."""
    files: list[tuple[int, str]]
    """What an undo takes back, or an apply brings: a place in `History.steps`, and a path."""
    git: list[tuple[int, int]]
    """The same for git: a place in `History.steps`, and one in `Changes.git`."""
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


class _Header(TypedDict):
    format: int
    workspace: str
    origin: NotRequired[str]


def histories_dir() -> Path:
    return paths.checkpoints_dir() / "runs"


class History:
    """Reads and writes the folder that holds one run's steps, undos and redos."""

    is_watched = True
    """Whether a monitor adds the steps, and so may record the writes of an undo too."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.folder = histories_dir() / run_id

    def exists(self) -> bool:
        return (self.folder / _HEADER).exists()

    def create(self, workspace: Path, origin: Path | None = None) -> None:
        header = _Header(format=FORMAT, workspace=str(workspace))
        if origin:
            header["origin"] = str(origin)
        paths.write_private(self.folder / _HEADER, json.dumps(header).encode())

    @property
    def workspace(self) -> Path:
        """Returns the folder that the run changed. Raises CrenelError if it has no checkpoints."""
        return Path(self._header()["workspace"])

    @property
    def origin(self) -> Path | None:
        """Returns the user's folder, if the run changed an isolated copy of it."""
        return Path(origin) if self.exists() and (origin := self._header().get("origin")) else None

    def _header(self) -> _Header:
        try:
            header: _Header = json.loads((self.folder / _HEADER).read_bytes())
        except FileNotFoundError:
            raise CrenelError(
                f"run {self.run_id[:8]} has no checkpoints: it was started without them, or they "
                "were removed to keep the store under its cap"
            ) from None
        if header["format"] > FORMAT:
            raise CrenelError(f"a later Crenel wrote the checkpoints of run {self.run_id[:8]}")
        return header

    def steps(self) -> list[Step]:
        """Lists the steps, oldest first, with those that are numbered 0."""
        try:
            *lines, _unfinished = (self.folder / _STEPS).read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        steps = (Step(**json.loads(line)) for line in lines)
        return [s._replace(tool_calls=[ToolCall(*call) for call in s.tool_calls]) for s in steps]

    def stamp(self) -> object:
        """Returns a value that changes with each new step and operation, and is quick to get."""
        names = _STEPS, _UNDO, f"{APPLIES}/{_UNDO}"
        found = (p.stat() for name in names if (p := self.folder / name).exists())
        return [(each.st_size, each.st_mtime_ns) for each in found]

    def locked(self) -> AbstractContextManager[object]:
        """Keeps other operations away during a block. Raises CrenelError if one is at work."""
        stack = ExitStack()
        try:
            stack.enter_context(paths.locked(self.folder / "undo.lock", wait=False))
        except BlockingIOError:
            raise CrenelError(f"another undo or redo of run {self.run_id[:8]} is at work") from None
        return stack

    def append(self, step: Step) -> None:
        fd = os.open(self.folder / _STEPS, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with open(fd, "a+b") as file:
            size = os.fstat(fd).st_size
            if size and os.pread(fd, 1, size - 1) != b"\n":  # A full disk cut the last line short.
                file.truncate(os.pread(fd, size, 0).rfind(b"\n") + 1)
            file.write(json.dumps(step._asdict()).encode() + b"\n")

    def save(self, changes: Changes) -> str:
        """Stores some changes and returns their digest. From then on the store keeps their files.

        The caller holds `Store.writing` from before it stores those files until this returns.
        """
        content = json.dumps(changes._asdict(), separators=(",", ":")).encode()
        digest = hashlib.sha256(content).hexdigest()
        paths.write_private(self.changes_file(digest), content)
        return digest

    def changes_file(self, digest: str) -> Path:
        return self.folder / _CHANGES / digest

    def load(self, digest: str) -> Changes:
        """Returns the changes that `save` stored. Raises CrenelError if they are damaged."""
        content = self.changes_file(digest).read_bytes()
        if hashlib.sha256(content).hexdigest() != digest:
            raise CrenelError(f"the checkpoints of run {self.run_id[:8]} are damaged")
        stored = json.loads(content)
        files = [
            FileChange(path, old and FileState(*old), new and FileState(*new), by)
            for path, old, new, by in stored["files"]
        ]
        return Changes(files, [GitChange(*each) for each in stored["git"]], stored["left_out"])

    def contents(self) -> Iterator[str]:
        """Yields the id of every content that the store must keep for this run."""
        folders = self.folder / _CHANGES, self.folder / APPLIES / _CHANGES
        for file in (file for folder in folders for file in folder.glob("[!.]*")):
            for _, *states, _ in json.loads(file.read_bytes())["files"]:
                yield from (state[1] for state in states if state)

    def operations(self) -> list[Operation]:
        """Lists the operations, oldest first."""
        files = (self.folder / _UNDO).glob("[0-9]*.json")
        stored = (Operation(**json.loads(file.read_bytes())) for file in files)
        return sorted(
            each._replace(files=[(n, p) for n, p in each.files], git=[(n, i) for n, i in each.git])
            for each in stored
        )

    def log(self, operation: Operation) -> None:
        """Adds an operation or updates it, and waits until it and its changes are on the disk."""
        file = self.folder / _UNDO / f"{operation.number}.json"
        changes = self.changes_file(operation.digest)
        paths.write_private(file, json.dumps(operation._asdict()).encode())
        for path in (changes, changes.parent, file, file.parent):
            paths.sync_path(path)

    def recent_undo_writes(self) -> set[tuple[str, FileState | None]]:
        """Returns each path and state from an undo or redo that the next checkpoint may find."""
        log = self.operations()
        place = len(self.steps()) if log else 0
        recent = (self.load(each.digest) for each in log if each.may_show_in(place))
        return {(change.path, change.new) for changes in recent for change in changes.files}

    def note_copy(self, copy: str, original: str) -> None:
        """Notes the id of a restored unread file, which is new if the file has a new inode."""
        paths.write_private(self.folder / _UNDO / copy, original.encode())

    def copies(self) -> dict[str, str]:
        """Returns the id that each restored unread file has in the steps, by its id on disk."""
        return {file.name: file.read_text() for file in (self.folder / _UNDO).glob(f"{UNREAD}*")}


def in_force(log: list[Operation]) -> list[Operation]:
    """Returns the undos that have not been redone, oldest first."""
    undos: list[Operation] = []
    for operation in log:
        if operation.kind == "undo":
            undos.append(operation)
        elif operation.kind == "redo" and operation.complete:
            undos.pop()
    return undos
