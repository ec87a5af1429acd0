"""Publishes the selected run's one unpublished port, or else shows its ports to choose from."""

from ....engine.record.runs import Run
from ....engine.view.port_rows import unpublished
from ....widgets.panes.ports import PortsPane, publisher
from ..run_actions import require_live
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    require_live(run)
    pane, ports = screen.views.pane(PortsPane), unpublished(screen.registry.statuses.get(run.id))
    if screen.views.front is pane:
        pane.action_open()
    elif len(ports) == 1:
        screen.perform(publisher(run, ports[0]))
    else:
        await screen.views.open(pane)
