"""Tells the live folder of a run from one that a crash left."""

import fcntl
import os
import time
from pathlib import Path

from ..record.metadata import modified
from ..record.runs import is_alive
from ..util import paths

# Far longer than a supervisor takes from making its live folder to claiming it.
UNCLAIMED_SECONDS = 180

_CLAIMED = "claimed"


def claim(run_id: str) -> None:
    """Locks the live folder for as long as this process lives."""
    folder = paths.make_private(paths.live_dir(run_id))
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    (folder / _CLAIMED).touch()


def abandoned() -> list[Path]:
    """Returns the live folders that crashes left. It skips dot files, such as `.DS_Store`."""
    return [folder for folder in paths.live_dir("").glob("[!.]*") if _is_abandoned(folder)]


def _is_abandoned(folder: Path) -> bool:
    """Returns whether the folder's supervisor has gone.

    The mark and the record are made after the lock is taken, so they are looked for first. The
    record stands in for a mark that went when the folder was half removed.
    """
    record = paths.run_dir(folder.name)
    overdue = 0 < modified(folder) < time.time() - UNCLAIMED_SECONDS
    claimed = os.path.lexists(folder / _CLAIMED) or os.path.lexists(record)
    return (claimed or overdue) and not (is_alive(folder) or is_alive(record))
