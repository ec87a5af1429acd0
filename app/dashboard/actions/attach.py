"""Gives the terminal to the selected run, until the person detaches."""

from ....engine.record.runs import Run
from ....widgets.controls.app_access import app_of
from ....widgets.controls.notice import Notice
from ..run_actions import has_terminal, require_live, run_in_terminal
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    require_live(run)
    if has_terminal(run):
        with screen.alerts.while_away(attached=run.id):
            run_in_terminal(app_of(screen), "attach", run.id)
    else:
        await screen.views.open(screen.views.logs)
        screen.views.logs.show_view("console")
        screen.post_message(Notice("This run has no terminal to type in. Here is its output"))
