"""Tracks how far a run has been shipped to one service, in a file in the run's folder."""

import fcntl
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import orjson

from .target import ExportTarget

# Each save overwrites the whole file in one sector, so a crash leaves the old or the new.
_SIZE = 128


@dataclass
class Position:
    """Holds how far a run has been shipped. Nothing is stored until `save` is called."""

    path: Path
    entries: int = 0
    """The last entry that was shipped in full."""
    spans: int = 0
    """For OTLP: the last entry whose spans were sent, though its events may have been refused."""
    root: int = 0
    """For OTLP: 1 once the root span, which is the last, has been sent."""

    def save(self) -> None:
        counts = {"entries": self.entries, "spans": self.spans, "root": self.root}
        with self.path.open("r+b") as file:
            file.write(orjson.dumps(counts).ljust(_SIZE))


def read_position(folder: Path, target: ExportTarget) -> Position:
    """Returns the saved position. If that is lost, shipping only starts over."""
    path = _path(folder, target)
    with suppress(OSError, ValueError, TypeError, AttributeError):
        stored = orjson.loads(path.read_bytes())
        return Position(path, *(int(stored.get(name, 0)) for name in ("entries", "spans", "root")))
    return Position(path)


@contextmanager
def locked_position(folder: Path, target: ExportTarget) -> Generator[Position]:
    """Yields the position, once no other process is shipping the run to this service."""
    with open(_path(folder, target), "ab", opener=partial(os.open, mode=0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield read_position(folder, target)


def _path(folder: Path, target: ExportTarget) -> Path:
    return folder / f"shipped-{target.key}.json"
