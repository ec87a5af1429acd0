"""`crenel run` starts a command in a sandbox: attached, detached or under the dashboard."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ...engine.config.settings import Settings
from ...engine.control.dashboard_lock import dashboard_open
from ...engine.record import runs
from ...engine.supervisor.run_handle import RunHandle, start_run
from ...engine.util import paths
from ...engine.util.errors import CrenelError
from ..after_run import offer_work
from ..messages import say
from ..run_options import add_run_options, settings_from
from ..terminal import report
from ..terminal.attachment import Attachment, interactive
from ..terminal.screen import terminal_for


def configure(parser: ArgumentParser) -> None:
    add_mode_options(parser)
    add_run_options(parser)


def main(args: Namespace) -> int:
    return launch(settings_from, args)


def add_mode_options(parser: ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "-d", "--detach", action="store_true", help="run in the background and print the run's id"
    )
    mode.add_argument("--ui", action="store_true", help="open the dashboard on the run")
    parser.add_argument(
        "--summary", metavar="FILE", help="write the exit code, blocks, changes and cost as JSON"
    )
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="record debug events; -vv, trace events"
    )


def launch(settings_of: Callable[[Namespace], Settings], args: Namespace) -> int:
    """Starts a run in the mode that the arguments ask for, and returns the exit code."""
    if args.ui and not interactive():
        raise CrenelError("--ui needs a terminal. Use -d to run in the background")
    signal.signal(signal.SIGTERM, _give_up)
    if args.summary is None:
        return _launch(args, settings_of(args), lambda _run: None)
    from ..summary_option import SummaryOption

    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _give_up)
    return SummaryOption(args.summary).around(partial(settings_of, args), partial(_launch, args))


def _give_up(number: int, _frame: object) -> None:
    """Ends a start as Ctrl-C does. A repeat, as from timeout(1), must not cut the clean-up."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _launch(args: Namespace, settings: Settings, started: Callable[[RunHandle], None]) -> int:
    settings = replace(settings, options=tuple((key.flag, text) for key, text in args.options))
    if args.verbose:
        settings = replace(settings, file_min_level="debug" if args.verbose == 1 else "trace")
    detached: bool = args.detach or args.ui
    terminal = terminal_for(detached)
    started(run := start_run(settings, terminal, say))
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
    offer_work(run.run_id)
    return code


def _run_under_dashboard(run: RunHandle) -> int:
    from ..dashboard.launch import open_dashboard
    from .stop_and_wait import exit_code

    with dashboard_open():
        run.begin(detached=True)
        open_dashboard(run.run_id)
    folder = paths.run_dir(run.run_id)
    code = report.summary(run.run_id, None) if runs.is_alive(folder) else exit_code(folder)
    offer_work(run.run_id)
    return code
