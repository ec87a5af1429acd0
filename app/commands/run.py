"""`crenel run` starts a command in a sandbox: attached, detached or under the dashboard."""

import shlex
import signal
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from ...engine.agents.recognition import recognise
from ...engine.config.settings import Settings
from ...engine.control.dashboard_lock import dashboard_open
from ...engine.record import runs
from ...engine.supervisor.run_handle import RunHandle, start_run
from ...engine.util import paths
from ...engine.util.errors import CrenelError
from ..messages import say
from ..run_options import add_run_options, settings_from
from ..terminal import report
from ..terminal.attachment import Attachment, interactive
from ..terminal.screen import terminal_for


def configure(parser: ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "-d", "--detach", action="store_true", help="run in the background and print the run's id"
    )
    mode.add_argument("--ui", action="store_true", help="open the dashboard on the run")
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="record debug events; -vv, trace events"
    )
    add_run_options(parser)


def main(args: Namespace) -> int:
    if args.ui and not interactive():
        raise CrenelError("--ui needs a terminal. Use -d to run in the background")
    settings = settings_from(args)
    if args.verbose:
        settings = replace(settings, file_min_level="debug" if args.verbose == 1 else "trace")
    detached: bool = args.detach or args.ui
    terminal = terminal_for(detached)
    # Until the command runs, SIGTERM gives the start up as Ctrl-C does, and leaves nothing.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    run = start_run(settings, terminal, say)
    report.banner(run.run_id, run.ready, settings, hotkeys=interactive() and not detached)
    if args.ui:
        return _run_under_dashboard(run)
    if detached:
        run.begin(detached=True)
        print(run.run_id)
        return 0
    attachment = Attachment(run.run_id, owner=True)
    run.begin()
    code = attachment.relay(on_detach=run.detach)
    if settings.agent and interactive() and not settings.fresh_home:
        _say_how_to_resume(run.run_id, settings, has_options=bool(args.options))
    return code


def _say_how_to_resume(run_id: str, settings: Settings, *, has_options: bool) -> None:
    """Gives the command that continues a conversation. The agent's own advice is for the host."""
    from ...engine.cost.ledger import run_cost

    found, run = recognise(settings.command), runs.find(run_id)
    if found and not runs.is_alive(run.folder) and run_cost(run)["calls"]:
        start = f"crenel run {'OPTIONS ' * has_options}-- {shlex.join(found.words)}"
        say(f"continue → {start} {found.agent.resume}")


def _run_under_dashboard(run: RunHandle) -> int:
    from ..dashboard.launch import open_dashboard
    from .stop_and_wait import exit_code

    with dashboard_open():
        run.begin(detached=True)
        open_dashboard(run.run_id)
    folder = paths.run_dir(run.run_id)
    return report.summary(run.run_id, None) if runs.is_alive(folder) else exit_code(folder)
