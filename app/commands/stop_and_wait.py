"""`crenel stop` ends runs. `crenel wait` gives a run's summary and exit code once it has ended."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from ...engine.control import client, summary
from ...engine.control.summary import ExitReport
from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ..messages import say
from ..output import add_run_argument
from ..terminal import report


def configure_wait(parser: ArgumentParser) -> None:
    add_run_argument(parser)


def wait(args: Namespace) -> int:
    return exit_code(runs.find(args.run).folder)


def exit_code(folder: Path) -> int:
    """Waits for the run to end, prints its summary and returns its exit code."""
    runs.wait_for(folder)
    run = runs.load(folder)
    if (code := run.metadata["exit_code"]) is None:
        raise CrenelError(f"run {run.short_id} has no exit code: {run.problem or 'it crashed'}")
    ending: ExitReport = {
        **summary.load(folder),
        "exit_code": code,
        "duration_ms": run.metadata["duration_ms"] or 0,
        "record_failure": run.metadata.get("record_failure"),
    }
    return report.summary(run.id, ending)


def configure_stop(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("run", nargs="?", metavar="RUN", help="a name, id or prefix")
    which.add_argument("--all", action="store_true", help="every running run")


def stop(args: Namespace) -> int:
    chosen = runs.all_runs() if args.all else [runs.find(args.run)]
    running = [run for run in chosen if run.state == "running"]
    if not running:
        say("nothing is running" if args.all else f"run {chosen[0].short_id} has already ended")
    for run in running:
        with suppress(client.NotRunning):
            client.stop(run.id)
    for run in running:
        runs.wait_for(run.folder)
        say(f"run {run.short_id} stopped")
    return 0
