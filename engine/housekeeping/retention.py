"""Decides which runs stay, and removes the others: those too old, too many, or named by the user.

A run leaves the list in one step, by a rename into the trash. So no reader meets half a run, and
whoever empties the trash next finishes a removal that was interrupted. Each removed run leaves
a tombstone: a line in `seals.jsonl` with its last signature. Its cost stays in the ledger.
"""

import math
import os
import time
from collections import Counter
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path

from ..config.user import user_config
from ..export.outbox import is_waiting
from ..model.project import Project
from ..record import runs
from ..record.runs import Run, all_runs, ended_at
from ..record.schema import FORMAT, KEEP_MARK
from ..util import paths
from ..util.errors import CrenelError
from ..util.paths import modified
from ..util.text import counted
from ..workspace.private_folder import PrivateFolder
from . import fresh_homes, unapplied

# Runs removed in one go: far more than a start adds, and few enough to hold nobody up.
BATCH = 50
# A project's newest runs outlast a holiday, or a clock that is wrong.
KEPT_AT_ANY_AGE = 10

NOT_APPLIED = "has work that is not applied"

_HOUR, _DAY = 3600, 86400


def why_it_stays(run: Run) -> str | None:
    """Returns the reason as words to follow "run 0192f0a1", or None if the run may be removed."""
    if run.state == "running":
        return "is running"
    if _is_unreadable(run):
        return "cannot be read"
    if unapplied.has_unapplied_work(run):
        return NOT_APPLIED
    if run.is_kept:
        return "is kept"
    if run.metadata["format"] > FORMAT:
        return "was written by a later Crenel"
    if PrivateFolder(run.id).is_recoverable():
        return "has git work that has not come back to its repository"
    if is_waiting(run):
        return "waits to be shipped"
    return None


def expired(
    runs: list[Run], keep_days: int, keep_runs: int, ended_by: float, starting: Path | None
) -> list[tuple[Run, str]]:
    """Returns the runs to prune, oldest first, each with the reason.

    A run's age counts from its end, and one that stays takes no other's place. A run that is
    starting in the folder `starting` takes one of its project's places.
    """
    cut_off, project_of = time.time() - keep_days * _DAY, cache(_project_of)
    too_many = f"its project keeps only {counted(keep_runs, 'run')} (logs.keep_runs)"
    too_old = f"it had ended over {counted(keep_days, 'day')} before (logs.keep_days)"
    ends = [
        (end, run) for run in runs if not why_it_stays(run) and (end := ended_at(run)) <= ended_by
    ]
    places = Counter([project_of(str(starting))] if starting else [])
    found: list[tuple[Run, str]] = []
    for end, run in sorted(ends, key=lambda pair: pair[0], reverse=True):
        places[project := project_of(run.metadata["cwd"])] += 1
        if places[project] > keep_runs:
            found.append((run, too_many))
        elif end < cut_off and places[project] > KEPT_AT_ANY_AGE:
            found.append((run, too_old))
    return found[::-1]


def _project_of(folder: str) -> Path | None:
    """Returns what identifies the folder's project, or None if a damaged run names no folder."""
    with suppress(OSError, ValueError):
        return Project.at(Path(folder)).state if folder else None
    return None


def prune_batch(
    keep_days: int,
    keep_runs: int,
    *,
    ended_by: float = math.inf,
    starting: Path | None = None,
    wait: bool = True,
) -> int:
    """Moves a batch of expired runs to the trash, and returns how many. Seals are stored first.

    A run that ended after the time `ended_by` is treated as if it were still running.
    """
    with exclusive(wait=wait):
        batch = expired(all_runs(), keep_days, keep_runs, ended_by, starting)[:BATCH]
        if not batch:  # As at most starts, which are spared the imports.
            return 0
        from ..cost.ledger import keep_cost
        from .tombstones import add_tombstones

        for run, _ in batch:
            keep_cost(run)
        add_tombstones(batch)
        for run, _ in batch:
            discard(run.folder)
    return len(batch)


def prune(keep_days: int, keep_runs: int) -> int:
    """Removes all expired runs, and returns how many."""
    total = 0
    while True:
        total += (count := prune_batch(keep_days, keep_runs))
        empty_trash()
        if count < BATCH:
            return total


def set_kept(run: Run, kept: bool) -> None:
    with exclusive():
        mark = _as_it_is_now(run).folder / KEEP_MARK
        if kept:
            mark.touch(0o600)
        else:
            mark.unlink(missing_ok=True)


def destroy_run(
    run: Run, *, force: bool = False, by: str = "`crenel destroy`", collect: bool = True
) -> None:
    """Removes a run, or raises CrenelError if it stays. `force` overrides all but a live run.

    Without `collect`, its checkpoints and its fresh home are left to the caller. The tombstone
    says that it was removed `by` that.
    """
    from ..cost.ledger import keep_cost
    from .tombstones import add_tombstones

    with exclusive():
        run = _as_it_is_now(run)
        if run.state == "running":
            raise CrenelError(f"run {run.short_id} is running. First `crenel stop {run.short_id}`")
        unapplied.check_is_last(run)
        if not force and (reason := why_it_stays(run)):
            keeping = f"`crenel apply {run.short_id}` brings it to your folder, and "
            raise CrenelError(
                f"run {run.short_id} {reason}. {keeping * (reason == NOT_APPLIED)}"
                f"`crenel destroy --force {run.short_id}` removes it all the same"
            )
        paths.remove_tree(paths.private_dir(run.id))
        if _is_unreadable(run):
            run.folder.chmod(paths.PRIVATE)
        with unapplied.removing(run):
            with suppress(OSError):  # This is how room is made on a disk too full to take a seal.
                add_tombstones([(run, f"you asked for it with {by}")])
            with suppress(OSError):
                keep_cost(run)
            discard(run.folder)
    empty_trash()
    if collect:
        fresh_homes.remove_unused(everything=True)
        collect_checkpoints()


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


def _is_unreadable(run: Run) -> bool:
    """Returns whether the run's folder is unreadable, as after `sudo crenel run`.

    Then nothing tells whether it is running, or kept.
    """
    return not os.access(run.folder, os.R_OK | os.X_OK)


def exclusive(*, wait: bool = True) -> AbstractContextManager[None]:
    """Holds the lock from the decision that a run may go until it has.

    May raise BlockingIOError.
    """
    return paths.locked(paths.make_private(paths.state_dir()) / "removal.lock", wait=wait)


def discard(folder: Path) -> None:
    """Moves a run to the trash, by a rename within its folder, which a full disk still allows."""
    folder.rename(folder.with_name(f".trash_{folder.name}"))


def _as_it_is_now(run: Run) -> Run:
    if not run.folder.is_dir():
        raise CrenelError(f"run {run.short_id} has just been removed")
    return runs.load(run.folder)
