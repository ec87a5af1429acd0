"""Ships runs: one for the `export` command, or a whole outbox as a background process.

The process takes the kind of service as its argument, and ends when the outbox is empty. It shares
nothing with a run but the record's files, so no service can slow a run.
"""

import os
import random
import sys
import time
from typing import cast

from ..audit.report import DamagedRecord
from ..config.user import user_config
from ..record.chain.fsync import LOG
from ..record.runs import Run, load
from ..record.schema import DAMAGE, FORMAT
from ..util.errors import CrenelError
from ..util.paths import locked, modified
from .outbox import Outbox
from .target import (
    ExportTarget,
    ItemsRejected,
    Position,
    ServiceKind,
    ServiceUnavailable,
    Sink,
    configured,
)

# Seconds between two looks at a running run: as often as it is signed.
POLL = 2
# After a failure the wait doubles up to this many seconds.
LONGEST_WAIT = 16
# With no run left running, a service gets this many seconds: enough for it to restart.
PATIENCE = 120
# Runs and their dashboards get the processor first.
NICENESS = 10


def ship(sink: Sink, target: ExportTarget, run: Run, *, again: bool = False) -> tuple[str, bool]:
    """Ships a run. Returns what was sent, in words, and whether it has ended and so is done.

    Raises ServiceUnavailable for the service's fault, and any other CrenelError for this run's.
    """
    path = target.position_file(run)
    try:
        with locked(path):  # One process at a time ships a run to a service.
            run = load(run.folder)
            if run.metadata["format"] > FORMAT:
                raise CrenelError(run.problem)
            if again:
                os.truncate(path, 0)
            return sink.ship(run, Position(path)), run.state != "running"
    except (ServiceUnavailable, ItemsRejected):
        raise
    except DamagedRecord as damage:
        problem = f"{damage}. See `crenel audit {run.short_id}`"
    except (CrenelError, OSError) as error:
        problem = str(error)
    except DAMAGE:
        problem = "its record holds a line that Crenel did not write"
    raise CrenelError(f"run {run.short_id} was not shipped: {problem}")


class Shipper:
    def __init__(self, kind: ServiceKind) -> None:
        self._kind: ServiceKind = kind
        self._outbox = Outbox(kind)
        self._faulty: dict[str, str] = {}
        # For each running run, when its chain had last changed as it was shipped.
        self._seen: dict[str, float] = {}

    def serve(self) -> None:
        """Empties the outbox, then looks again: a run ending just then found the lock taken."""
        while self._waiting():
            with self._outbox.serving() as alone:
                if not (alone and self._empty_outbox()):
                    return

    def _empty_outbox(self) -> bool:
        """Ships until no run waits, retrying on failure. Returns False when it gives up."""
        wait, needed_at = 1, time.monotonic()
        while runs := self._waiting():
            running = any(run.state == "running" for run in runs)
            if running:
                needed_at = time.monotonic()
            try:
                if not (target := configured(user_config()).get(self._kind)):
                    return False
                self._round(target, runs)
            except ServiceUnavailable as error:
                self._outbox.set_problem(str(error))
                if not running and time.monotonic() - needed_at > PATIENCE:
                    return False
                # Machines that lost a service together should not come back together.
                time.sleep(wait * random.uniform(0.5, 1))
                wait = min(2 * wait, LONGEST_WAIT)
            except Exception as error:
                problem = str(error) if isinstance(error, CrenelError) else _bug(error)
                self._outbox.set_problem(problem)
                return False
            else:
                self._outbox.set_problem(next(iter(self._faulty.values()), None))
                wait, needed_at = 1, time.monotonic()
                time.sleep(POLL if running else 0)
        return True

    def _waiting(self) -> list[Run]:
        return [run for run in self._outbox.runs() if run.id not in self._faulty]

    def _round(self, target: ExportTarget, runs: list[Run]) -> None:
        """Ships the runs that are due, and connects to the service only if there are any."""
        if due := [run for run in runs if self._is_due(run)]:
            with target.open() as sink:
                if sum(self._ship(sink, target, run) for run in due):
                    sink.tidy()

    def _is_due(self, run: Run) -> bool:
        return run.state != "running" or self._seen.get(run.id) != modified(run.folder / LOG)

    def _ship(self, sink: Sink, target: ExportTarget, run: Run) -> bool:
        """Ships a run, and returns whether it is finished. One that fails holds no other up."""
        changed_at = modified(run.folder / LOG)
        try:
            _, finished = ship(sink, target, run)
        except ServiceUnavailable:
            self._outbox.send_to_back(run.id)
            raise
        except CrenelError as error:
            # A run that was caught in the act of closing its database gets another look.
            if run.state != "running":
                self._faulty[run.id] = str(error)
            return False
        self._seen[run.id] = changed_at
        if finished:
            self._outbox.remove(run.id)
            del self._seen[run.id]
        return finished


def _bug(error: Exception) -> str:
    """Describes an unexpected error by its type alone, since its text could hold a password."""
    return f"the shipper failed with {type(error).__name__}. Try `crenel export --waiting`"


if __name__ == "__main__":
    os.nice(NICENESS)
    Shipper(cast(ServiceKind, sys.argv[1])).serve()
