"""`crenel undo` takes a run's changes back, and `crenel redo` reverses the latest undo.

Each shows its plan, asks, and reports how it went.
"""

from argparse import ArgumentParser, Namespace

from ...engine.control.activity import mark_reviewed
from ...engine.record.runs import Run, find
from ...engine.workspace.apply.undo_target import to_redo, to_undo
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.undo import execute
from ...engine.workspace.undo.plan import Plan, plan_redo, plan_undo
from .. import change_options, operations
from ..messages import agreed, say
from ..operations import LISTED
from ..output import add_run_argument, count, print_lines


def configure(parser: ArgumentParser) -> None:
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", type=count, metavar="N", help="only this step")
    steps.add_argument(
        "--to", type=count, metavar="N", help="every step after this one; 0 is the start"
    )
    parser.add_argument(
        "--keep-unknown", action="store_true", help="leave the changes that may have been yours"
    )
    operations.add_options(parser)
    change_options.add_run_and_paths(parser)


def main(args: Namespace) -> int:
    run = change_options.chosen_run(args.run)
    selection = change_options.selection_from(args, History(run.id), args.to)
    finished, code = operations.finish_interrupted(run, args)
    # In an isolated run, to go on after finishing an undo would take back more than was asked for.
    if code or (finished and args.dry_run) or (finished == "undo" and History(run.id).origin):
        return code
    history, selection = to_undo(run.id, selection._replace(unknown=not args.keep_unknown))
    if run.state != "running":
        mark_reviewed(run.folder)
    return _propose(run, plan_undo(history, Store(), selection, args.on_conflict), args)


def configure_redo(parser: ArgumentParser) -> None:
    add_run_argument(parser, "the one in this project that was undone last")
    operations.add_options(parser)


def redo(args: Namespace) -> int:
    run = change_options.last_undone_here() if args.run is None else find(args.run)
    finished, code = operations.finish_interrupted(run, args)
    # To go on after finishing a redo would reverse one undo more than was asked for.
    if code or (finished and args.dry_run) or finished == "redo":
        return code
    return _propose(run, plan_redo(to_redo(run.id), Store(), args.on_conflict), args)


def _propose(run: Run, plan: Plan, args: Namespace) -> int:
    """Shows a plan and carries it out if the user agrees. Returns the exit code."""
    named = "the apply of " * plan.is_of_apply + operations.named(run, plan.history)
    if args.output == "json":
        operations.print_plan(plan)
    if plan.is_blocked:
        heading = f"cannot {plan.kind} {named}, so nothing was changed:"
        say("\n".join([heading, *plan.conflict_lines(None if args.dry_run else LISTED)]))
        say("\n".join(["your options:", *_ways_past_conflict(plan)]))
        return 1
    heading = f"nothing to {plan.kind} for" if plan.is_empty else f"{plan.kind} of"
    listed = [] if args.dry_run else [line for _, line in plan.change_lines(LISTED)]
    say("\n".join([f"{heading} {named}", *listed]))
    if args.dry_run and args.output != "json":
        print_lines(line for _, line in plan.change_lines())
    for note in plan.notes(len(plan.unknown) + LISTED if args.dry_run else LISTED):
        say(note)
    if plan.unknown:
        say("--keep-unknown leaves the changes that may have come from outside")
    if args.dry_run:
        return 0
    if plan.is_empty:
        execute.carry_out(plan)
        return 0
    if not agreed("what this replaces is saved first", yes=args.yes):
        return 1
    way_back = f"; `crenel redo {run.short_id}` reverses this" if plan.kind == "undo" else ""
    return operations.report(execute.carry_out(plan), plan.tally() + way_back)


def _ways_past_conflict(plan: Plan) -> list[str]:
    spared = ["those files"] * bool(plan.files.conflicts) + ["git"] * bool(plan.git_conflicts)
    ways = [f"--on-conflict skip        leaves {' and '.join(spared)} alone, and does the rest"]
    if plan.files.conflicts:
        ways.append("--on-conflict overwrite   saves the later edits, and then replaces them")
    if plan.kind == "undo" and plan.is_of_apply:
        ways.append("-- PATH...                takes back only those files")
    elif plan.kind == "undo":
        ways.append("--to N, or -- PATH...     chooses other changes; see `crenel diff --steps`")
    return ways
