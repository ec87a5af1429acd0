"""Tells the live folder of a run from one that a crash left, and removes what a crash left.

A run has its live folder before anything else, and that folder is removed last. So it names all
that can be left, and no container of another Crenel home is ever asked for.
"""

import fcntl
import os
import time
from pathlib import Path

from ..model.backends import BACKENDS
from ..record import runs
from ..util import paths
from ..util.errors import CrenelError
from ..util.paths import modified

# How long a live folder is kept for the sake of an engine that does not answer.
ENGINE_PATIENCE = 7 * 86400

# Far longer than a supervisor takes from making its live folder to claiming it.
UNCLAIMED_SECONDS = 180

_CLAIMED = "claimed"


def remove_all() -> int:
    """Removes what each crashed run left, and returns the number of those that it cleared up."""
    return sum(map(_clear, abandoned()))


def pods_left() -> list[Path]:
    """Returns the notes of the pods that ended runs have left in clusters."""

    def has_ended(run_id: str) -> bool:
        return not any(runs.is_alive(at(run_id)) for at in (paths.live_dir, paths.run_dir))

    notes = sorted(paths.pods_dir().glob("[!.]*.json"))
    return [note for note in notes if has_ended(note.name.partition(".")[0])]


def remove_pods(folder: Path) -> list[str]:
    """Deletes those pods, for a command started in `folder`. Returns why any of them is left."""
    problems: list[str] = []
    for note in pods_left():
        from ..sandbox.backends.kubernetes.orphans import remove_orphan

        try:
            remove_orphan(note, folder)
        except CrenelError as error:
            problems.append(str(error))
            if modified(note) < time.time() - ENGINE_PATIENCE:  # It has long ended by itself.
                note.unlink(missing_ok=True)
    return problems


def _clear(folder: Path) -> bool:
    record = paths.run_dir(folder.name)
    if not all(_remove_sandbox(name, folder) for name in _backends_used(folder, record)):
        return False
    paths.remove_tree(runs.draft_of(record))
    if runs.is_half_made(record):
        paths.remove_tree(record)
    paths.remove_tree(folder)
    return True


def _backends_used(folder: Path, record: Path) -> list[str]:
    """Returns those that may have left a sandbox. Before there is a record, only a marker tells."""
    recorded = runs.load(record).metadata["backend"]
    sandboxes = [folder, *paths.zones_dir(folder.name).glob("*")]
    return [
        name
        for name, backend in BACKENDS.items()
        if backend.marker
        and (name == recorded or any((at / backend.marker).exists() for at in sandboxes))
    ]


def _remove_sandbox(backend: str, folder: Path) -> bool:
    """Removes the run's sandbox. Returns False if the engine is to be asked again later."""
    from ..sandbox import backends

    try:
        backends.load(backend).remove_orphans(folder.name)
    except CrenelError:
        return modified(folder) < time.time() - ENGINE_PATIENCE
    return True


def claim_live_folder(run_id: str) -> None:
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
    return (claimed or overdue) and not (runs.is_alive(folder) or runs.is_alive(record))
