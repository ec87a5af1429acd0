"""Orders and filters the runs for the fleet view, and tracks which of them need the user."""

import time
from collections.abc import Callable

from ..record.runs import Run
from .rows import Listed, RowFilter
from .run_registry import RunRegistry

# A request is denied if it waits too long, an agent only idles, and finished work keeps.
_URGENCY = ("approval", "waiting", "review")


class FleetRows(Listed[Run]):
    """Lists the live runs, those to review, and then the rest, each newest first.

    A live run keeps its place whatever it is doing, so that the eye finds it again.
    """

    def __init__(self, registry: RunRegistry, query: RowFilter) -> None:
        super().__init__()
        self._registry, self._query = registry, query

    def advance(self) -> bool:
        runs = self._registry.runs.values()
        self.items = sorted(
            (run for run in runs if not self._query or self.matches(run, self._query)),
            key=self._rank,
            reverse=True,
        )
        return False

    def matches(self, row: Run, query: RowFilter) -> bool:
        """Tests a run. `state:` takes what it is doing, and also whether it is running."""
        about = self._registry.overview(row)
        words = [row.id, row.metadata["name"] or "", about.branch, about.task]
        text = " ".join([*words, *row.metadata["command"]])
        named = [query.fields.get("state"), *(v for name, v in query.unless if name == "state")]
        others = row.state, *["reconnecting"] * about.is_reconnecting
        state = next((it for it in others for v in named if v and it.startswith(v)), about.state)
        return query.matches(text, {"state": state, "project": about.project})

    def bookmark(self, number: int) -> Callable[[], int]:
        run_id = self[number].id if number in self.numbers else None
        return lambda: next((i for i, run in enumerate(self.items) if run.id == run_id), number)

    def _rank(self, run: Run) -> tuple[bool, bool, str]:
        is_to_review = self._registry.overview(run).state == "review"
        return run.state == "running", is_to_review, run.metadata["started_at"]


class Needs:
    """Keeps the runs that need the user: the most urgent kind first, then the longest wait."""

    def __init__(self, registry: RunRegistry) -> None:
        self.runs: list[Run] = []
        self._registry = registry
        self._opened_at = time.time()
        self._seen: dict[str, int] = {}
        """The number of each run's latest need."""

    def update(self) -> list[Run]:
        """Returns the runs that have begun to need the user since the last call."""
        overview = self._registry.overview
        self.runs = sorted(
            (run for run in self._registry.runs.values() if overview(run).needs_you),
            key=lambda run: (_URGENCY.index(overview(run).state), overview(run).since, run.id),
        )
        new = [run for run in self.runs if overview(run).needs > self._seen.get(run.id, 0)]
        self._seen |= {run.id: overview(run).needs for run in new}
        return [run for run in new if overview(run).since >= self._opened_at]

    def after(self, run: Run | None) -> Run | None:
        """Returns the run to go to from this one, going round the end."""
        ids = [each.id for each in self.runs]
        position = ids.index(run.id) + 1 if run and run.id in ids else 0
        return self.runs[position % len(ids)] if ids else None
