"""Removes the folders and containers that killed supervisors left behind.

A run has its live folder before anything else, and that folder is removed last. So it names all
that can be left, and no container of another Crenel home is ever asked for.
"""

import time
from contextlib import suppress
from pathlib import Path

from ..record import runs
from ..record.metadata import modified
from ..util import paths
from ..util.errors import CrenelError
from . import run_locks

# How long a live folder is kept for the sake of an engine that does not answer.
ENGINE_PATIENCE = 7 * 86400


def sweep() -> int:
    """Removes what each crashed run left, and returns the number of those that it cleared up."""
    return sum(map(_clear, run_locks.abandoned()))


def _clear(folder: Path) -> bool:
    record = paths.run_dir(folder.name)
    if _had_container(folder, record) and not _remove_container(folder):
        return False
    with suppress(FileNotFoundError):  # Another process is removing it too.
        paths.remove_tree(runs.draft_of(record))
        if runs.is_half_made(record):
            paths.remove_tree(record)
        paths.remove_tree(folder)
    return True


def _had_container(folder: Path, record: Path) -> bool:
    """Returns whether the run used Docker. Before there is a record, only init's socket tells."""
    return (folder / "init.sock").exists() or runs.load(record).metadata["backend"] == "docker"


def _remove_container(folder: Path) -> bool:
    """Removes the run's container. Returns False if the engine is to be asked again later."""
    from .docker_objects import remove_containers

    try:
        remove_containers(folder.name)
    except CrenelError:
        return modified(folder) < time.time() - ENGINE_PATIENCE
    return True
