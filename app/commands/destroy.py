"""`crenel destroy` removes the records of the given runs."""

from argparse import ArgumentParser, Namespace

from ...engine.housekeeping.removal import destroy_run
from ...engine.record.runs import find
from ..messages import say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a name, id or prefix")
    parser.add_argument("--force", action="store_true", help="even if it is kept or not shipped")


def main(args: Namespace) -> int:
    for run in {run.id: run for run in map(find, args.runs)}.values():
        destroy_run(run, force=args.force)
        say(f"run {run.short_id} removed")
    return 0
