"""Finds out when the sandboxes that share a workspace have worked."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...guest.counters import IDLE
from ...guest.protocol import Period
from ...util.errors import CrenelError
from ..private_folder import PrivateFolder
from .rules import Activity


class SandboxActivity:
    """Asks each run's supervisor when its sandbox has worked. It has that from init."""

    def __init__(
        self, run_id: str, workspace: Path, began: float, assumed: Sequence[Period] = ()
    ) -> None:
        """Takes any `assumed` periods in place of asking this run's own supervisor."""
        self.extra: list[Period] = []
        """Further times that count as the run's, as when Crenel moves files on its behalf."""
        self._run_id, self._workspace, self._began = run_id, workspace, began
        self._assumed = assumed

    def own(self, since: float) -> Activity:
        """Returns the activity of this run's command."""
        periods = self._assumed or self.periods(self._run_id, since)
        return Activity(None if periods is None else [*periods, *self.extra])

    def users(self, since: float) -> Activity:
        """Returns the activity of what the user has started in this run with `crenel exec`."""
        periods = None if self._assumed else self.periods(self._run_id, since, by_user=True)
        return Activity(periods or ())

    def others(self, since: float) -> list[Activity]:
        """Returns that activity, and all of each other run whose workspace overlaps this one."""
        beside = (each.run_id for each in PrivateFolder.all() if each.overlaps(self._workspace))
        return [self.users(since)] + [
            Activity(self.periods(run, since, by_user=by_user) or ())
            for run in beside
            if run != self._run_id
            for by_user in (False, True)
        ]

    def made_by_user(self, path: Path) -> bool:
        """Says whether no sandbox ran at all when a file last changed, which none can fake."""
        with suppress(OSError):
            if (at := os.lstat(path).st_ctime) > self._began:
                return all(it.level((at, at)) == IDLE for it in (self.own(at), *self.others(at)))
        return False

    def periods(self, run_id: str, since: float, *, by_user: bool = False) -> list[Period] | None:
        """Returns the times at which a run worked, or None if its supervisor does not answer."""
        from ...control import client

        with suppress(CrenelError, OSError):
            return client.work(run_id, since, by_user=by_user)
        return None
