"""Reports what still waits for the configured services."""

from typing import TypedDict

from ..config.settings import ExportSettings
from ..config.user import user_config
from ..record.runs import Run
from ..util.errors import CrenelError
from .outbox import Outbox
from .position import read_position
from .target import KINDS, ExportTarget, ServiceKind, configured


class Backlog(TypedDict):
    service: ServiceKind
    url: str
    runs: list[str]
    entries: int
    problem: str | None


def backlogs(config: ExportSettings) -> list[Backlog]:
    return list(map(_backlog, configured(config).values()))


def is_waiting(run: Run) -> bool:
    """Returns whether the run waits to be shipped to a service that is still configured."""
    kinds = {kind for kind in KINDS if Outbox(kind).holds(run.id)}
    try:
        return bool(kinds and kinds & configured(user_config()).keys())
    except CrenelError:
        return True


def _backlog(target: ExportTarget) -> Backlog:
    outbox = Outbox(target.kind)
    runs = outbox.runs()
    return {
        "service": target.kind,
        "url": target.shown,
        "runs": [run.id for run in runs],
        "entries": sum(_unshipped(run, target) for run in runs),
        "problem": outbox.problem() if runs else None,
    }


def _unshipped(run: Run, target: ExportTarget) -> int:
    from ..audit import entries

    try:
        return max(0, entries.count(run.folder) - read_position(run.folder, target).entries)
    except CrenelError:
        return 0
