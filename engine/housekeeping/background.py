"""Does the housekeeping at each start, in a process of its own that nothing waits for."""

import os
import time
from contextlib import suppress
from functools import partial

from ..config.user import user_config
from ..process import spawn
from ..util.errors import CrenelError
from . import pruned_count

# Gives way to the run, yet is not starved while it holds the lock that `keep` waits for.
NICENESS = 10
# Seconds after which a supervisor that still runs can expect to collect the process.
DONE_WITHIN = 60


def start() -> int:
    """Starts the process and returns its id. Call it before any thread, loop or database."""
    return spawn.start(partial(_tidy, time.time()))


def _tidy(began: float) -> None:
    """Prunes old runs, and removes orphans and unused checkpoints.

    The run that is starting takes one of the `keep_runs` places, even if it has ended by now.
    """
    os.nice(NICENESS)
    from . import orphans, removal, retention

    # Another start is pruning, or the disk is full. `crenel logs prune` would say which.
    with suppress(OSError):
        config = user_config()
        others = config.keep_runs - 1
        pruned_count.add(
            retention.prune_batch(config.keep_days, others, ended_by=began, wait=False)
        )
    removal.empty_trash()
    orphans.remove_all()
    with suppress(OSError, CrenelError):
        removal.collect_checkpoints(if_due=True)
