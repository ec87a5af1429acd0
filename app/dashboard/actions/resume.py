"""Starts the selected run again where it left off, if the person confirms."""

from ....engine.record.runs import Run
from ..run_actions import require_ended, short_name
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    require_ended(run)
    screen.confirm(f"Resume {short_name(run)}?", lambda: screen.launch("resume", [run.id]))
