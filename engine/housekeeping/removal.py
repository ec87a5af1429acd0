"""Removes runs, and marks them to be kept.

A run leaves the list in one step, by a rename into the trash. So no reader meets half a run, and
whoever empties the trash next finishes a removal that was interrupted.
"""

import fcntl
import time
from collections import deque
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..audit import rekor_proofs
from ..audit.database import open_database
from ..config.user import user_config
from ..record import runs, tombstones
from ..record.chain import format
from ..record.metadata import modified
from ..record.runs import Run
from ..record.schema import KEEP_MARK
from ..util import paths
from ..util.clock import timestamp
from ..util.errors import CrenelError
from .retention_holds import is_unreadable, why_it_stays

_HOUR = 3600


@contextmanager
def exclusive(*, wait: bool = True) -> Generator[None]:
    """Holds the lock from the decision that a run may go until it has.

    May raise BlockingIOError.
    """
    with (paths.make_private(paths.state_dir()) / "removal.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def set_kept(run: Run, kept: bool) -> None:
    with exclusive():
        mark = _as_it_is_now(run).folder / KEEP_MARK
        if kept:
            mark.touch(0o600)
        else:
            mark.unlink(missing_ok=True)


def destroy_run(run: Run, *, force: bool = False, collect: bool = True) -> None:
    """Removes a run, or raises CrenelError if it stays. `force` overrides all but a live run.

    Without `collect`, its checkpoints stay until `collect_checkpoints` is called.
    """
    with exclusive():
        run = _as_it_is_now(run)
        if run.state == "running":
            raise CrenelError(f"run {run.short_id} is running. First `crenel stop {run.short_id}`")
        if not force and (reason := why_it_stays(run)):
            raise CrenelError(
                f"run {run.short_id} {reason}. "
                f"`crenel destroy --force {run.short_id}` removes it all the same"
            )
        if is_unreadable(run):
            run.folder.chmod(paths.PRIVATE)
        with suppress(OSError):  # This is how room is made on a disk too full to take a seal.
            keep_seals([run])
        discard(run.folder)
        paths.remove_tree(paths.private_dir(run.id))
    empty_trash()
    if collect:
        collect_checkpoints()


def discard(folder: Path) -> None:
    """Moves a run to the trash, by a rename within its folder, which a full disk still allows."""
    folder.rename(folder.with_name(f".trash_{folder.name}"))


def empty_trash() -> None:
    for folder in paths.runs_dir().glob(".trash_*"):
        with suppress(OSError):  # Another process is emptying it too, or a later one may manage.
            if folder.is_symlink():
                folder.unlink()
            else:
                paths.remove_tree(folder)


def collect_checkpoints(*, if_due: bool = False) -> None:
    """Removes the checkpoints of runs that are gone. With `if_due`, only once an hour."""
    stamp = paths.checkpoints_dir() / "collected"
    if not stamp.parent.exists() or (if_due and modified(stamp) > time.time() - _HOUR):
        return
    is_new = not stamp.exists()
    stamp.touch()
    if not (if_due and is_new):
        from ..workspace.checkpoints.garbage_collection import collect

        collect(user_config().store_cap)


def _as_it_is_now(run: Run) -> Run:
    if not run.folder.is_dir():
        raise CrenelError(f"run {run.short_id} has just been removed")
    return runs.load(run.folder)


def keep_seals(runs: list[Run]) -> None:
    """Stores the last signature of each run that is about to be removed."""
    if runs:
        tombstones.add(list(map(_tombstone, runs)))


def _tombstone(run: Run) -> tombstones.Tombstone:
    """Returns a run's tombstone: none of its content, and of a damaged record what can be read."""
    entry: tombstones.Tombstone = {
        "id": run.id,
        "started_at": run.metadata["started_at"],
        "removed_at": timestamp(),
        "public_key": None,
        "kind": None,
        "seal": None,
        "rekor": [],
    }
    with suppress(CrenelError, OSError):
        _add_signature(entry, run.folder)
    with suppress(CrenelError, OSError):
        entry["rekor"] = rekor_proofs.read(run.folder)
    return entry


def _add_signature(kept: tombstones.Tombstone, folder: Path) -> None:
    with open_database(folder) as database:
        kept["public_key"] = database.header.public_key
        if not (ending := deque(database.attestations(), maxlen=2)):
            return
        last = ending.pop()
        previous = ending[0].signature if ending else ""
        for entry in database.entries(last.seq, last.seq):
            statement = format.statement(database.header.id, last, entry.hash, previous)
            kept["kind"], kept["seal"] = last.kind, f"{statement.decode()}{last.signature}\n"
