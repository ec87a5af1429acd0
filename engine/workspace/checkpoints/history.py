"""Stores a run's steps on disk. Only the run's workspace monitor adds to them."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from ...util import paths
from ...util.errors import CrenelError
from .changes import Changes, FileChange, FileState, GitChange, Step, ToolCall

FORMAT = 1

_HEADER, _STEPS = "run.json", "steps.jsonl"


class _Header(TypedDict):
    format: int
    workspace: str


def histories_dir() -> Path:
    return paths.checkpoints_dir() / "runs"


class History:
    """Reads and writes the folder that holds one run's steps and their changes."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.folder = histories_dir() / run_id

    def exists(self) -> bool:
        return (self.folder / _HEADER).exists()

    def create(self, workspace: Path) -> None:
        header = _Header(format=FORMAT, workspace=str(workspace))
        paths.write_private(self.folder / _HEADER, json.dumps(header).encode())

    @property
    def workspace(self) -> Path:
        """Returns the folder that the run changed. Raises CrenelError if it has no checkpoints."""
        try:
            header: _Header = json.loads((self.folder / _HEADER).read_bytes())
        except FileNotFoundError:
            raise CrenelError(
                f"run {self.run_id[:8]} has no checkpoints: it was started without them, or they "
                "were removed to keep the store under its cap"
            ) from None
        if header["format"] > FORMAT:
            raise CrenelError(f"a later Crenel wrote the checkpoints of run {self.run_id[:8]}")
        return Path(header["workspace"])

    def steps(self) -> list[Step]:
        """Lists the steps, oldest first, with those that are numbered 0."""
        try:
            *lines, _unfinished = (self.folder / _STEPS).read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        steps = (Step(**json.loads(line)) for line in lines)
        return [s._replace(tool_calls=[ToolCall(*call) for call in s.tool_calls]) for s in steps]

    def stamp(self) -> object:
        """Returns a value that changes with each new step, undo and redo, and is quick to get."""
        found = (p.stat() for name in (_STEPS, "undo") if (p := self.folder / name).exists())
        return [(each.st_size, each.st_mtime_ns) for each in found]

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
        paths.write_private(self.folder / "changes" / digest, content)
        return digest

    def load(self, digest: str) -> Changes:
        """Returns the changes that `save` stored. Raises CrenelError if they are damaged."""
        content = (self.folder / "changes" / digest).read_bytes()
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
        for file in self.folder.glob("changes/[!.]*"):
            for _, *states, _ in json.loads(file.read_bytes())["files"]:
                yield from (state[1] for state in states if state)
