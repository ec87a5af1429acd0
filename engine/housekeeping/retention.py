"""Prunes the runs that are too old or too many."""

import math
import time

from ..record.runs import Run, all_runs, elapsed_ms
from ..util.clock import epoch
from .removal import discard, empty_trash, exclusive, keep_seals
from .retention_holds import why_it_stays

# Runs removed in one go: far more than a start adds, and few enough to hold nobody up.
BATCH = 50

_DAY = 86400


def expired(runs: list[Run], keep_days: int, keep_runs: int, ended_by: float) -> list[Run]:
    """Returns the runs to prune, oldest first.

    A run's age counts from its end, and one that stays takes no other's place.
    """
    cut_off = time.time() - keep_days * _DAY
    ends = [(end, run) for run in runs if not why_it_stays(run) and (end := _end(run)) <= ended_by]
    ends.sort(key=lambda pair: pair[0], reverse=True)
    return [run for at, (end, run) in enumerate(ends) if at >= keep_runs or end < cut_off][::-1]


def prune_batch(
    keep_days: int, keep_runs: int, *, ended_by: float = math.inf, wait: bool = True
) -> int:
    """Moves a batch of expired runs to the trash, and returns how many. Seals are stored first.

    A run that ended after the time `ended_by` is treated as if it were still running.
    """
    with exclusive(wait=wait):
        batch = expired(all_runs(), keep_days, keep_runs, ended_by)[:BATCH]
        keep_seals(batch)
        for run in batch:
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


def _end(run: Run) -> float:
    return epoch(run.metadata["started_at"]) + (elapsed_ms(run) or 0) / 1000
