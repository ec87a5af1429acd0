"""Gives the terminal to a shell in the selected run's sandbox, until the person leaves it.

In a run with zones, it first asks which.
"""

from ....engine.model.zones import MAIN
from ....engine.record.runs import Run
from ....engine.util.errors import CrenelError
from ....widgets.controls.app_access import app_of
from ....widgets.controls.notice import Notice
from ....widgets.controls.prompt import Ask
from ..run_actions import require_live, run_in_terminal
from ..screen import MainScreen


async def perform(screen: MainScreen, run: Run) -> None:
    def entered(text: str) -> None:
        try:
            _enter(screen, run, f"--zone={_live_zone(screen, run, text.strip() or MAIN)}")
        except CrenelError as error:
            screen.on_notice(Notice(str(error), failed=True))

    require_live(run)
    if run.zones:
        example = f"Enter for main, or {', '.join(run.zones[1:])}"
        screen.prompt.ask(Ask("Shell in the zone", example=example, entered=entered))
    else:
        _enter(screen, run)


def _live_zone(screen: MainScreen, run: Run, name: str) -> str:
    """Checks the name here, since the dashboard would cover the error of `crenel exec`."""
    run.check_zone(name)
    status = screen.registry.statuses.get(run.id)
    for zone in status.get("zones", ()) if status else ():
        if zone["name"] == name and zone["state"] not in ("starting", "ready"):
            raise CrenelError(f"the zone {name} is not running")
    return name


def _enter(screen: MainScreen, run: Run, *options: str) -> None:
    with screen.alerts.while_away(attached=None):
        run_in_terminal(app_of(screen), "exec", run.id, *options)
