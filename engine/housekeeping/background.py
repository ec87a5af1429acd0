"""Does the housekeeping at a run's start, in a process of its own that nothing waits for.

It counts the runs that it prunes, until a run's summary tells of them.
"""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..process import spawn
from ..util import paths
from ..util.errors import CrenelError
from . import orphans

# Gives way to the run, yet is not starved while it holds the lock that `keep` waits for.
NICENESS = 10
# Seconds after which a supervisor that still runs can expect to collect the process.
DONE_WITHIN = 60
# Runs and copies expire by the day, so a start within this many seconds of a round needs none.
INTERVAL = 600
# Its time is the start of the last round that left nothing to do.
_STAMP = "tidied"
# Holds a byte for each pruned run, so that several processes can add to it.
_TALLY = "pruned.tally"


def start_if_due(workspace: Path, *, makes_copy: bool) -> int | None:
    """Starts the process and returns its id. Call it before any thread, loop or database.

    What a crash has left, a new limit, and the room that a copy takes do not wait for the interval.
    """
    now, tidied = time.time(), paths.modified(paths.state_dir() / _STAMP)
    configured = paths.modified(paths.config_dir() / "config.yaml")
    is_recent = max(configured, now - INTERVAL) < tidied <= now
    if is_recent and not (makes_copy or orphans.abandoned() or orphans.pods_left()):
        return None
    return spawn.start(partial(_tidy, now, workspace))


def take_pruned_count() -> int:
    """Returns the count and resets it. Of several callers at once, only one gets it."""
    with suppress(OSError):
        tally = paths.state_dir() / _TALLY
        mine = tally.rename(tally.with_suffix(f".{os.getpid()}"))
        count = mine.stat().st_size
        mine.unlink()
        return count
    return 0


def _tidy(began: float, workspace: Path) -> None:
    """Prunes old runs, and removes orphans, idle copies and unused checkpoints.

    The run that is starting in `workspace` takes a place in its project, even if it has ended.
    """
    os.nice(NICENESS)
    from ..config.user import user_config
    from . import retention, unapplied

    # Another start is pruning, or the disk is full. `crenel logs prune` would say which.
    with suppress(OSError):
        config = user_config()
        limits = config.keep_days, config.keep_runs
        if count := retention.prune_batch(*limits, ended_by=began, starting=workspace, wait=False):
            with (paths.state_dir() / _TALLY).open("ab") as file:
                file.write(b"." * count)
        if count < retention.BATCH:
            (stamp := paths.state_dir() / _STAMP).touch()
            os.utime(stamp, (began, began))
    retention.empty_trash()
    orphans.remove_all()
    with suppress(OSError, CrenelError):
        unapplied.tidy_copies()
    with suppress(OSError, CrenelError):
        retention.collect_checkpoints(if_due=True)
    orphans.remove_pods(workspace)  # Last, since a cluster may be slow to answer.
