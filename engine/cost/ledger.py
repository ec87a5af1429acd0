"""Keeps the totals of each ended run in a file of its own, which stays when the run is removed.

A file is made from the run's spans, by its supervisor or by whoever first needs it. It is named
after the run and replaced in one step, so no run is counted twice.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import orjson

from ..model.cost import Cost, call_cost, lacks_price, model_of, total_cost
from ..model.project import Project
from ..record import runs
from ..record.runs import Run
from ..record.schema import DAMAGE, FORMAT, Span
from ..util import paths
from ..util.clock import epoch
from ..util.errors import CrenelError
from .calls import model_calls

# Nobody pays for the calls of `crenel demo`.
DEMO_MODEL_HOST = "model.demo.test"
# Seconds. A day begins on a quarter of an hour in every time zone.
_PERIOD = 900


class CostPeriod(NamedTuple):
    """Sums up the calls to one model that began within one quarter of an hour."""

    model: str
    first: float
    last: float
    cost: Cost
    lacks_price: bool


class LedgerEntry(NamedTuple):
    run: str
    name: str | None
    project: str
    started_at: str
    periods: list[CostPeriod]
    is_demo: bool = False

    @property
    def cost(self) -> Cost:
        return total_cost(period.cost for period in self.periods)

    @property
    def unpriced(self) -> set[str]:
        return {period.model for period in self.periods if period.lacks_price}


class _Stored(TypedDict):
    name: str | None
    project: str
    started_at: str
    periods: list[list[Any]]
    demo: bool
    prices: str | None
    """If a model had no price: the `_price_version` of that time."""


def run_cost(run: Run) -> Cost:
    """Returns what a run has cost so far. It reads the spans only once after the run has ended."""
    return ledger_entry(run).cost


def ledger_entry(run: Run) -> LedgerEntry:
    if run.state != "running" and (stored := _load(run.id)):
        return stored
    try:
        stored = _from_spans(run)
    except (OSError, CrenelError):  # The run is closed to this user, or has just been removed.
        return LedgerEntry(run.id, None, "", run.metadata["started_at"], [])
    if run.state != "running" and run.metadata["format"] <= FORMAT and run.folder.exists():
        with suppress(OSError):  # The spans are read again next time.
            paths.write_private(_file(run.id), orjson.dumps(stored))
    return _entry(run.id, stored)


def keep_cost(run: Run) -> None:
    """Puts the totals of a run that is about to be removed on the disk, or raises OSError."""
    if not (entry := _load(run.id)):
        stored = _from_spans(run)
        if (entry := _entry(run.id, stored)).periods:
            paths.write_private(_file(run.id), orjson.dumps(stored))
    if entry.periods:
        paths.sync_path(_file(run.id))
    else:
        _file(run.id).unlink(missing_ok=True)


def ledger_entries(damaged: list[Path]) -> Iterator[LedgerEntry]:
    """Yields an entry for every run, removed or not. Files that cannot be read go to `damaged`."""
    present = {name.removeprefix("run_") for name in _names(paths.runs_dir(), "run_*")}
    filed = {name.removesuffix(".json") for name in _names(_folder(), "*.json")}
    for run_id in present | filed:
        if entry := _load(run_id, current=run_id in present):
            yield entry
        elif run_id in present:
            yield ledger_entry(runs.load(paths.run_dir(run_id)))
        elif _file(run_id).exists():
            damaged.append(_file(run_id))


def since(entry: LedgerEntry, start: float) -> LedgerEntry:
    """Returns the entry less the calls before `start`. Of a run that has been removed, a quarter
    of an hour that reaches past `start` counts whole."""
    periods = [period for period in entry.periods if period.last >= start]
    if any(period.first < start for period in periods):
        calls = model_calls(runs.load(paths.run_dir(entry.run)))
        periods = _periods(call for call in calls if epoch(call["start"]) >= start) or periods
    return entry._replace(periods=periods)


def _from_spans(run: Run) -> _Stored:
    periods = _periods(calls := model_calls(run))
    return _Stored(
        name=run.metadata["name"],
        project=_project(run.metadata["cwd"]),
        started_at=run.metadata["started_at"],
        periods=[list(period) for period in periods],
        demo={call["attributes"].get("server.address") for call in calls} == {DEMO_MODEL_HOST},
        prices=_price_version() if any(period.lacks_price for period in periods) else None,
    )


def _periods(calls: Iterable[Span]) -> list[CostPeriod]:
    groups: dict[tuple[str, float], list[tuple[float, dict[str, Any]]]] = defaultdict(list)
    for call in calls:
        at, about = epoch(call["start"]), call["attributes"]
        groups[model_of(about), at // _PERIOD].append((at, about))
    return [
        CostPeriod(
            model,
            min(at for at, _ in group),
            max(at for at, _ in group),
            total_cost(call_cost(about) for _, about in group),
            any(lacks_price(about) for _, about in group),
        )
        for (model, _), group in groups.items()
    ]


def _load(run_id: str, current: bool = True) -> LedgerEntry | None:
    """Reads a run's file. With `current`, not if a price that it lacks may be known by now."""
    with suppress(OSError, *DAMAGE), open(f"{_folder()}/{run_id}.json", "rb") as file:
        stored: _Stored = orjson.loads(file.read())
        if not (current and stored["prices"] and stored["prices"] != _price_version()):
            return _entry(run_id, stored)
    return None


def _entry(run_id: str, stored: _Stored) -> LedgerEntry:
    periods = [CostPeriod(*fields) for fields in stored["periods"]]
    if not all(period.cost.keys() >= Cost.__required_keys__ for period in periods):
        raise KeyError("a period lacks a total")
    about = stored["name"], stored["project"], stored["started_at"]
    return LedgerEntry(run_id, *about, periods, stored["demo"])


def _project(cwd: str) -> str:
    """Returns the folder of the repository's main worktree, or else the run's own."""
    with suppress(OSError, ValueError):
        if cwd and (project := Project.at(Path(cwd))).git_dir:
            return os.fsencode(project.folder).decode(errors="replace")
    return cwd


def _price_version() -> str:
    """Returns a text that changes when the user's prices or the table may have."""
    return f"{paths.modified(paths.config_dir() / 'config.yaml')} {_table_time()}"


@cache
def _table_time() -> float:
    spec = find_spec("genai_prices")
    return paths.modified(Path(spec.origin)) if spec and spec.origin else 0


def _names(folder: Path, pattern: str) -> Iterator[str]:
    return (path.name for path in folder.glob(pattern))


def _folder() -> Path:
    return paths.state_dir() / "costs"


def _file(run_id: str) -> Path:
    return _folder() / f"{run_id}.json"
