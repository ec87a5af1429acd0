"""Keeps track of all runs on disk, and of the live status of each that is running."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from glob import glob
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..control import activity, client
from ..control.messages import Status
from ..cost.ledger import run_cost
from ..model.cost import Cost
from ..record import runs
from ..record.runs import Run
from ..util import paths
from ..workspace.checkpoints.history import History
from .overview import RunOverview, overview_of, read_overview

# A supervisor opens its socket soon after its folder appears, and closes it just before it ends.
RETRY_SECONDS = 0.1
# Under a flood of writes, look this often; a single write is seen after one step.
BATCH_MS, STEP_MS = 100, 30
# A write that lands before the watch is set up is seen this late at worst.
RECHECK_MS = 1000
# The costs of this many runs are read between two redraws.
COSTS_AT_ONCE = 50
# A run with changes to review is read this often, and another with changes every so many times.
REVIEW_SECONDS, HISTORY_TICKS = 2, 5


async def changes(folder: Path) -> AsyncGenerator[None]:
    """Yields when an entry of `folder` may have changed."""
    from watchfiles import awatch  # pyright: ignore[reportUnknownVariableType]

    # A cancelled task waits for the watch's thread, which would end only at its next time-out.
    task = asyncio.current_task()
    cancelled: Any = SimpleNamespace(
        is_set=lambda: bool(task and task.cancelling()), set=lambda: None
    )
    watch = awatch(
        folder,
        watch_filter=None,
        recursive=False,
        debounce=BATCH_MS,
        step=STEP_MS,
        rust_timeout=RECHECK_MS,
        yield_on_timeout=True,
        stop_event=cancelled,
    )
    with suppress(OSError, RuntimeError):
        async with aclosing(watch):
            async for _ in watch:
                yield
    # The folder has gone, or the user's inotify quota is spent. Questions must still be seen.
    while True:
        await asyncio.sleep(RECHECK_MS / 1000)
        yield


class RunRegistry:
    def __init__(self, on_change: Callable[[], object]) -> None:
        self.runs: dict[str, Run] = {}
        self.statuses: dict[str, Status] = {}
        self._costs: dict[str, Cost] = {}
        """A live run's as its status last gave it, and an ended run's from the ledger."""
        self._overviews: dict[str, RunOverview] = {}
        self.resumed: set[str] = set()
        """The runs that a later one has carried on, under the same name."""
        self._on_change = on_change
        self._folder = paths.make_private(paths.runs_dir())

    def cost(self, run: Run) -> Cost | None:
        """Returns what a run has cost, unless it made no model call or that is still being read."""
        cost = self._costs.get(run.id)
        return cost if cost and cost["calls"] else None

    def overview(self, run: Run) -> RunOverview:
        """Returns what a run is doing or has done. It is nearly blank until that has been read."""
        if run.id not in self._overviews:
            self._overviews[run.id] = overview_of(run, activity.blank())
        return self._overviews[run.id]

    def refresh(self, run: Run) -> None:
        """Reads an ended run's overview again, as after an apply or an undo."""
        if run.state != "running":
            self._keep_overviews([run], [read_overview(run)])

    def mark_reviewed(self, run: Run) -> None:
        """Notes that the user has looked at a run's changes. Unapplied work still needs them."""
        if self.overview(run).state == "review":
            activity.mark_reviewed(run.folder)
            self.refresh(run)

    def scan(self) -> list[Run]:
        """Reads only the folders that are new, and returns their runs."""
        present = {name.removeprefix("run_") for name in glob("run_*", root_dir=self._folder)}
        gone = self.runs.keys() - present
        for run_id in gone:
            del self.runs[run_id]
            self._costs.pop(run_id, None)
            self._overviews.pop(run_id, None)
        found = [run for run_id in present - self.runs.keys() if (run := self._load(run_id))]
        if gone or found:
            self.resumed = {run.metadata.get("resumes", "") for run in self.runs.values()}
            self._on_change()
        return found

    async def follow(self) -> None:
        """Keeps the runs and their statuses up to date, until it is cancelled."""
        async with asyncio.TaskGroup() as group:

            def listen(found: list[Run]) -> None:
                for run in found:
                    if run.state == "running":
                        group.create_task(self._listen(run.id))
                if ended := [run for run in found if run.state != "running"]:
                    group.create_task(self._read_ended(ended))

            listen(list(self.runs.values()))
            group.create_task(self._follow_reviews())
            async for _ in changes(self._folder):
                listen(self.scan())

    async def _listen(self, run_id: str) -> None:
        while (run := self._load(run_id)) and run.state == "running":
            with suppress(OSError, client.EarlierVersion):
                async for status in client.watch(run_id):
                    self.statuses[run_id] = status
                    self._overviews[run_id] = overview_of(run, _activity_in(status))
                    if spending := status.get("spending"):
                        self._costs[run_id] = spending["cost"]
                    self._on_change()
            await asyncio.sleep(RETRY_SECONDS)
        self.statuses.pop(run_id, None)
        await self._read_ended([run] if run else [])
        self._on_change()

    async def _read_ended(self, ended: list[Run]) -> None:
        """Reads in a thread, newest first, since a run may have to be priced from its spans."""
        ended.sort(key=lambda run: run.metadata["started_at"], reverse=True)
        for start in range(0, len(ended), COSTS_AT_ONCE):
            batch = ended[start : start + COSTS_AT_ONCE]
            self._keep_overviews(batch, await asyncio.to_thread(list, map(read_overview, batch)))
            costs = await asyncio.to_thread(list, map(run_cost, batch))
            self._costs.update(zip((run.id for run in batch), costs, strict=True))
            if any(map(self.cost, batch)):
                self._on_change()

    async def _follow_reviews(self) -> None:
        """Notices what other processes do with ended runs: a diff, a resume, an apply, its undo."""
        stamps: dict[str, object] = {}

        def has_new_history(run: Run) -> bool:
            with suppress(OSError):  # It is being removed.
                stamp, stamps[run.id] = stamps.get(run.id), History(run.id).stamp()
                return stamp != stamps[run.id]
            return False

        for tick in itertools.count(1):
            await asyncio.sleep(REVIEW_SECONDS)
            ended = (run for run in self.runs.values() if run.state != "running")
            due = [
                run
                for run in ended
                if (about := self.overview(run)).state == "review"
                or (tick % HISTORY_TICKS == 0 and about.files and has_new_history(run))
            ]
            if due:
                self._keep_overviews(due, await asyncio.to_thread(list, map(read_overview, due)))

    def _keep_overviews(self, ended: list[Run], overviews: list[RunOverview]) -> None:
        read = {run.id: each for run, each in zip(ended, overviews, strict=True)}
        if not read.items() <= self._overviews.items():
            self._overviews |= read
            self._on_change()

    def _load(self, run_id: str) -> Run | None:
        """Reads and remembers a run. Returns None if its folder is being made or has gone."""
        run = runs.with_counts(runs.load(self._folder / f"run_{run_id}"))
        if not run.folder.is_dir() or (run.state == "running" and run.problem):
            return None
        self.runs[run_id] = run
        return run


def _activity_in(status: Status) -> activity.ActivityRecord:
    if known := status.get("activity"):
        return known
    is_asking = any(question["state"] == "waiting" for question in status["questions"])
    return {**activity.blank(), "state": "approval" if is_asking else "working"}
