"""Shows what applying the selected run's work would do, and does it if the person agrees."""

from functools import partial

from ....engine.record.runs import Run
from ....engine.workspace.apply.advice import require_isolated
from ....widgets.panes.changes import ChangesPane
from ....widgets.panes.confirmation import Proposal
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    folder, changes = require_isolated(run), screen.views.pane(ChangesPane)
    await screen.views.open(changes)
    changes.confirmation.propose(f"Apply {run.label} to {folder}", partial(_plan, run))


def _plan(run: Run) -> Proposal:
    """Runs in a thread, and imports the planner there, since that takes long."""
    from ....widgets.panes.apply_proposal import propose_apply

    return propose_apply(run)
