"""`crenel wait`"""

import fcntl
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...engine.errors import CrenelError
from ...engine.record import runs
from ..output import add_run_argument


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser)


def main(args: Namespace) -> int:
    return exit_code(runs.find(args.run).folder)


def wait_for(folder: Path) -> None:
    """The recorder keeps the folder locked until it is sealed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def exit_code(folder: Path) -> int:
    wait_for(folder)
    run = runs.load(folder)
    if (code := run.metadata["exit_code"]) is None:
        raise CrenelError(f"run {run.short_id} crashed, and left no exit code")
    return code
