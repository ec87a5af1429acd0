"""Gives the terminal to a shell in the selected run's sandbox, until the person leaves it."""

from ....engine.record.runs import Run
from ....widgets.controls.app_access import app_of
from ..run_actions import require_live, run_in_terminal
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    require_live(run)
    with screen.alerts.while_away(attached=None):
        run_in_terminal(app_of(screen), "exec", run.id)
