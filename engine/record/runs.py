"""Finds runs on disk, and tells which of them are alive."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import orjson

from .. import paths
from ..errors import CrenelError
from .schema import METADATA, Metadata

type State = Literal["running", "exited", "crashed"]


@dataclass(frozen=True)
class Run:
    id: str
    folder: Path
    metadata: Metadata
    state: State

    @property
    def short_id(self) -> str:
        return self.id[:8]


def is_alive(folder: Path) -> bool:
    """The recorder locks the run's folder, and the kernel unlocks it when the supervisor dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def load(folder: Path) -> Run:
    alive = is_alive(folder)
    metadata: Metadata = orjson.loads((folder / METADATA).read_bytes())
    state = "running" if alive else "exited" if metadata["state"] == "exited" else "crashed"
    return Run(folder.name.removeprefix("run_"), folder, metadata, state)


def all_runs() -> list[Run]:
    """Newest first."""
    runs = [load(folder) for folder in paths.runs_dir().glob("run_*")]
    return sorted(runs, key=lambda run: run.metadata["started_at"], reverse=True)


def find(reference: str | None) -> Run:
    """The run with this name, id or prefix; the newest when there is no reference."""
    for run in all_runs():
        if reference in (None, run.metadata["name"]) or run.id.startswith(
            reference.removeprefix("run_")
        ):
            return run
    raise CrenelError(f"no run matches {reference!r}. See `crenel list`")
