"""Shows what undoing the selected run would do, and does it if the person agrees."""

from ....engine.record.runs import Run
from ....widgets.panes.changes import ChangesPane
from ..screen import MainScreen


async def perform(screen: MainScreen, _run: Run) -> None:
    changes = screen.views.pane(ChangesPane)
    await screen.views.open(changes)
    changes.propose_undo_all()
