"""`crenel undo`"""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.undo.execute import unfinished
from ...engine.workspace.undo.plan import plan_undo
from ..change_options import add_run_and_paths, chosen_run, selection_from
from ..output import count
from ..undo_prompt import add_undo_options, finish_interrupted, propose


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
    history = History(run.id)
    selection = selection_from(args, history, args.to)._replace(unknown=not args.keep_unknown)
    with closing(Store()) as store:
        if operation := unfinished(history):
            code = finish_interrupted(run, store, operation.kind, args)
            if code or args.dry_run:
                return code
        return propose(run, plan_undo(history, store, selection, args.on_conflict), args)
