"""`crenel keep` spares runs from pruning and from `crenel clean`."""

from argparse import ArgumentParser, Namespace

from ...engine.housekeeping.removal import set_kept
from ...engine.record.runs import find
from ..messages import say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a name, id or prefix")
    parser.add_argument("--undo", action="store_true", help="let it be pruned again")


def main(args: Namespace) -> int:
    for run in list(map(find, args.runs)):
        set_kept(run, not args.undo)
        fate = "is no longer kept" if args.undo else "is kept: pruning and clean pass it by"
        say(f"run {run.short_id} {fate}")
    return 0
