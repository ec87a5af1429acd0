"""Implements `crenel undo`, which takes a run's changes back."""

from argparse import ArgumentParser, Namespace

from ...engine.workspace.checkpoints.history import History
from ..change_options import add_run_and_paths, chosen_run, selection_from
from ..output import count
from ..undo_prompt import add_undo_options, undo_or_redo


def configure(parser: ArgumentParser) -> None:
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", type=count, metavar="N", help="only this step")
    steps.add_argument(
        "--to", type=count, metavar="N", help="every step after this one; 0 is the start"
    )
    parser.add_argument(
        "--keep-unknown", action="store_true", help="leave the changes that may have been yours"
    )
    add_undo_options(parser)
    add_run_and_paths(parser)


def main(args: Namespace) -> int:
    run = chosen_run(args.run)
    selection = selection_from(args, History(run.id), args.to)
    return undo_or_redo(run, selection._replace(unknown=not args.keep_unknown), args)
