"""Implements `crenel redo`, which reverses the latest undo."""

from argparse import ArgumentParser, Namespace

from ...engine.record.runs import find
from ..change_options import last_undone_here
from ..output import add_run_argument
from ..undo_prompt import add_undo_options, undo_or_redo


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, "the one in this project that was undone last")
    add_undo_options(parser)


def main(args: Namespace) -> int:
    run = last_undone_here() if args.run is None else find(args.run)
    return undo_or_redo(run, None, args)
