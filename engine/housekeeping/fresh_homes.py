"""Keeps the `--fresh-home` of an isolated run for as long as `crenel resume` may need it."""

import time

from ..cost.ledger import run_cost
from ..record.runs import Run, all_runs
from ..util import paths
from ..workspace.isolated.copies import WorkspaceCopy, fresh_homes_dir

# Seconds for which a home that was just used stays, since a run may be starting in it.
_JUST_USED = 3600


def remove_unused(*, everything: bool = False) -> None:
    """Removes the homes that no run needs. With `everything`, also those that were just used."""
    if not (homes := {home.name: home for home in fresh_homes_dir().glob("*")}):
        return
    for run in all_runs():
        if (name := run.metadata.get("home_id", "")) in homes and _needs_home(run):
            del homes[name]
    for name, home in homes.items():
        is_old = everything or paths.modified(home) < time.time() - _JUST_USED
        if is_old and not WorkspaceCopy.with_id(name).exists():  # Its run has no record yet.
            paths.remove_tree(home)


def _needs_home(run: Run) -> bool:
    """Returns whether the run still has its copy, or may have left an agent's session."""
    has_copy = WorkspaceCopy.with_id(run.metadata.get("copy_id", run.id)).exists()
    return has_copy or run.state == "running" or bool(run_cost(run)["calls"])
