"""Tracks how far a run has been shipped to one service, in a file in the run's folder."""

import fcntl
import os
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from .target import ExportTarget

# Each save overwrites the whole file in one sector, so a crash leaves the old or the new.
_SIZE = 128


class Position:
    """Holds named counts, each 0 until it is saved. `entries` is the last entry shipped."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._descriptor = descriptor
        self._counts = _read(path)

    def __getitem__(self, name: str) -> int:
        return self._counts[name]

    def save(self, **counts: int) -> None:
        self._counts = Counter({**self._counts, **counts})
        os.pwrite(self._descriptor, orjson.dumps(self._counts).ljust(_SIZE), 0)

    def reset(self) -> None:
        self._counts.clear()
        self.save()


@contextmanager
def locked_position(folder: Path, target: ExportTarget) -> Generator[Position]:
    """Yields the position, once no other process is shipping the run to this service."""
    path = _path(folder, target)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Position(path, descriptor)
    finally:
        os.close(descriptor)


def shipped_entries(folder: Path, target: ExportTarget) -> int:
    return _read(_path(folder, target))["entries"]


def _path(folder: Path, target: ExportTarget) -> Path:
    return folder / f"shipped-{target.key}.json"


def _read(path: Path) -> Counter[str]:
    """Reads the saved counts. If they are lost, shipping only starts over."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return Counter({name: int(seq) for name, seq in orjson.loads(path.read_bytes()).items()})
    return Counter()
