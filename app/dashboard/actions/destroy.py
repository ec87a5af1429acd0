"""Removes the selected run and its record, if the person confirms."""

from ....engine.housekeeping.retention import destroy_run
from ....engine.record.runs import Run
from ..run_actions import require_ended, short_name
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    def destroy() -> str:
        destroy_run(run, by="the dashboard")
        return f"Removed run {run.short_id}"

    require_ended(run)
    screen.confirm(f"Destroy the record of {short_name(run)}?", destroy)
