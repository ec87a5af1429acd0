"""Stops the selected run, if the person confirms."""

from ....engine.control import client
from ....engine.record.runs import Run
from ..run_actions import require_live, short_name
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    def stop() -> str:
        client.stop(run.id)
        return f"Asked run {run.short_id} to stop"

    require_live(run)
    screen.confirm(f"Stop {short_name(run)}?", stop)
