"""Does the housekeeping at each start, in a process of its own that nothing waits for."""

import gc
import os
import time
from contextlib import suppress
from functools import partial

from ..config.user import user_config
from ..process import descriptors, spawn
from ..util.errors import CrenelError
from . import pruned_count

# Gives way to the run, yet is not starved while it holds the lock that `keep` waits for.
NICENESS = 10
# Seconds after which a supervisor that still runs can expect to collect the process.
DONE_WITHIN = 60


def start() -> int:
    """Starts the process and returns its id. Call it before any thread, loop or database."""
    return spawn.start(partial(_in_child, time.time()))


def _in_child(began: float) -> None:
    gc.disable()  # Garbage could close a descriptor whose number has been given out again.
    os.closerange(3, max(descriptors.open_now()) + 1)
    os.nice(NICENESS)
    _tidy(began)


def _tidy(began: float) -> None:
    """Prunes old runs, and removes orphans and unused checkpoints.

    The run that is starting takes one of the `keep_runs` places, even if it has ended by now.
    """
    from . import orphans, removal, retention

    # Another start is pruning, or the disk is full. `crenel logs prune` would say which.
    with suppress(OSError):
        config = user_config()
        others = config.keep_runs - 1
        pruned_count.add(
            retention.prune_batch(config.keep_days, others, ended_by=began, wait=False)
        )
    removal.empty_trash()
    orphans.sweep()
    with suppress(OSError, CrenelError):
        removal.collect_checkpoints(if_due=True)
