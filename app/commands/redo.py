"""`crenel redo`"""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from ...engine.record.runs import find
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.undo.execute import unfinished
from ...engine.workspace.undo.plan import plan_redo
from ..change_options import last_undone_here
from ..output import add_run_argument
from ..undo_prompt import add_undo_options, finish_interrupted, propose


def configure(parser: ArgumentParser) -> None:
    add_run_argument(parser, "the one in this project that was undone last")
    add_undo_options(parser)


def main(args: Namespace) -> int:
    run = last_undone_here() if args.run is None else find(args.run)
    history = History(run.id)
    with closing(Store()) as store:
        if operation := unfinished(history):
            code = finish_interrupted(run, store, operation.kind, args)
            # To go on after finishing a redo would reverse one undo more than was asked for.
            if code or args.dry_run or operation.kind == "redo":
                return code
        return propose(run, plan_redo(history, store, args.on_conflict), args)
