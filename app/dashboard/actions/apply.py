"""Shows what applying the selected run's work would do, and does it if the person agrees."""

from functools import partial

from ....engine.record.runs import Run
from ....engine.workspace.apply.advice import require_isolated
from ....widgets.panes import planners
from ....widgets.panes.changes import ChangesPane
from ..run_actions import short_name
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    folder, changes = require_isolated(run), screen.views.pane(ChangesPane)
    await screen.views.open(changes)
    changes.confirmation.propose(
        f"Apply {short_name(run)} to {folder}", partial(planners.apply, run)
    )
