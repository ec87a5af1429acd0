"""Defines a run's exit summary, and keeps it, unsigned, for `crenel wait` if nobody is attached."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import orjson

from ..model.cost import Cost
from ..model.zones import allow_with
from ..util import paths

# A run's own exit codes. The last two are as in timeout(1).
BLOCKED, TIMED_OUT, CRENEL_FAILED = 123, 124, 125

_FILE = "summary.json"

type SecretOutcome = Literal["denied", "sent", "masked", "stand_in", "credential"]
type ZoneState = Literal["waiting", "starting", "ready", "exited", "died", "failed", "stopped"]


class SecretUse(TypedDict):
    """Counts the times that one secret met one outcome, in one place, at one destination."""

    name: str
    source: str
    destination: str
    outcome: SecretOutcome
    count: int
    place: str
    cause: list[str]
    """That of the first time."""
    allow_with: str | None
    zone: NotRequired[str]


class Blocked(TypedDict):
    destination: str
    count: int
    allow_with: str | None
    reason: str
    zone: NotRequired[str]


class BlockedTotals(TypedDict):
    requests: int
    destinations: int


class BlockCounts(TypedDict):
    """Counts the denials that `--fail-on-block` fails a run for, by what was decided."""

    total: int
    network: int
    secret: int
    mcp: int
    budget: int


class LocalActivity(TypedDict):
    files: dict[str, int]
    """How many of the workspace's files were created, changed and deleted."""
    changes: NotRequired[list[str]]
    """The summary's lines about the workspace. If any file changed, the first line counts them."""
    refused: list[Blocked]
    """Commands and uses of files. `destination` says what was tried."""
    warnings: list[str]


class BudgetUse(TypedDict):
    limit_usd: float
    spent_usd: float
    """It includes estimates for the calls whose cost is unknown."""
    refused: dict[str, int]
    """How many calls were refused, by what completes "the request ..."."""
    queued: int
    """The calls that wait, since those under way could use up the rest."""


class Spending(TypedDict):
    cost: Cost
    unpriced: list[str]
    """The models that had no price."""
    budget: BudgetUse | None


class ZoneStatus(TypedDict):
    name: str
    state: ZoneState
    """`failed`: it did not start. `exited`: it lists no port, and ended with 0. `died`: it ended
    by itself in any other way, or its stdio server did and has not been started since.
    `stopped`: it ended with the run."""
    backend: str
    image: str | None
    listen: list[int]
    exit_code: int | None


class RunSummary(TypedDict):
    error: str | None
    verdict: NotRequired[str]
    """Why the exit code is that of `--timeout` or `--fail-on-block`."""
    blocked: list[Blocked]
    blocked_totals: NotRequired[BlockedTotals]
    """Also counts what `blocked` has no room for. The first release did not store it."""
    secrets: NotRequired[list[SecretUse]]
    spending: NotRequired[Spending]
    local: LocalActivity
    zones: NotRequired[list[ZoneStatus]]
    """Those besides `main`."""


class ExitReport(RunSummary):
    exit_code: int
    duration_ms: float
    record_failure: str | None


def advice(row: Blocked) -> str:
    """Returns what would allow a blocked request or operation, or else why nothing does."""
    return allow_with(row["allow_with"], row.get("zone")) if row["allow_with"] else row["reason"]


def store(folder: Path, summary: RunSummary) -> None:
    with suppress(OSError):  # A full disk, which the record reports.
        paths.write_private(folder / _FILE, orjson.dumps(summary))


def load(folder: Path) -> RunSummary:
    with suppress(OSError, ValueError):
        return orjson.loads((folder / _FILE).read_bytes())
    return empty(None)


def empty(error: str | None) -> RunSummary:
    return {"error": error, "blocked": [], "local": {"files": {}, "refused": [], "warnings": []}}
