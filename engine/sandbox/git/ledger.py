"""Keeps each run's baseline on disk until its sweep is done, so that a crash only delays that."""

import fcntl
import os
import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ... import paths
from . import files
from .baseline import Baseline


def _folder() -> Path:
    return paths.state_dir() / "unswept"


def enter(run_id: str, baseline: Baseline) -> None:
    """The entry stays locked for as long as this process lives."""
    draft = _folder() / f".{run_id}"
    paths.write_private(draft, pickle.dumps(baseline))
    fcntl.flock(os.open(draft, os.O_RDONLY), fcntl.LOCK_EX)
    draft.rename(_folder() / run_id)


def strike(run_id: str) -> None:
    (_folder() / run_id).unlink(missing_ok=True)


def overlapping(roots: list[Path]) -> Iterator[Baseline]:
    """Those of other runs in these folders. A dead run's is struck when the next is asked for."""
    for run_id in files.names_in(_folder()):
        if run_id.startswith(".") or not (entry := _read(run_id)):
            continue
        baseline, dead = entry
        shared = any(map(baseline.covers, roots)) or any(
            files.within(root, roots) for root in baseline.roots
        )
        if shared:
            yield baseline
        if dead and (shared or not any(map(os.path.exists, baseline.roots))):
            strike(run_id)


def _read(run_id: str) -> tuple[Baseline, bool] | None:
    with suppress(OSError, EOFError, pickle.PickleError), (_folder() / run_id).open("rb") as file:
        stored: Baseline = pickle.load(file)
        # A crash may outlast an upgrade, so a field that was added since has its default.
        baseline = Baseline(stored.roots)
        vars(baseline).update(vars(stored))
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return baseline, False
        # Nothing holds these inodes now, and a file that is rewritten may get the same one.
        baseline.mounted = {at: ino for at, ino in baseline.mounted.items() if os.path.isdir(at)}
        return baseline, True
    return None
