"""`crenel wait` waits for a run to end, prints its summary and exits with its code."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.control import summary
from ...engine.control.summary import ExitReport
from ...engine.record import runs
from ...engine.util.errors import CrenelError
from ..output import add_run_argument
from ..terminal import report


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)


def main(args: Namespace) -> int:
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
