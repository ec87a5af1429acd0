"""`crenel stop` ends one run or all of them, and waits until they have ended."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress

from ...engine.control import client
from ...engine.record import runs
from ..messages import say


def configure(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("run", nargs="?", metavar="RUN", help="a name, id or prefix")
    which.add_argument("--all", action="store_true", help="every running run")


def main(args: Namespace) -> int:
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
