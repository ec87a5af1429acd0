"""`crenel wait`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.errors import CrenelError
from ...engine.record import runs
from ..output import add_run_argument


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)


def main(args: Namespace) -> int:
    return exit_code(runs.find(args.run).folder)


def exit_code(folder: Path) -> int:
    runs.wait_for(folder)
    run = runs.load(folder)
    if (code := run.metadata["exit_code"]) is None:
        raise CrenelError(f"run {run.short_id} crashed, and left no exit code")
    return code
