"""`crenel undo` takes a run's changes back, and `crenel redo` reverses the latest undo.

Each shows its plan, asks, and reports how it went.
"""

from argparse import ArgumentParser, Namespace

from ...engine.record.runs import Run, find
from ...engine.record.text_formats import command_line
from ...engine.util.text import clip, escape_controls, first_lines
from ...engine.workspace.checkpoints.history import History, OperationKind
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.diff.timeline import Selection
from ...engine.workspace.git.changes import describe_git
from ...engine.workspace.undo import execute
from ...engine.workspace.undo.plan import ACTIONS, Plan, plan_redo, plan_undo
from .. import change_options
from ..messages import add_yes_option, agreed, say
from ..output import add_output_option, add_run_argument, count, print_json, print_lines

# More paths than this would push the question's subject off the screen.
LISTED = 20
_COMMAND_LIMIT = 60


def configure(parser: ArgumentParser) -> None:
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--step", type=count, metavar="N", help="only this step")
    steps.add_argument(
        "--to", type=count, metavar="N", help="every step after this one; 0 is the start"
    )
    parser.add_argument(
        "--keep-unknown", action="store_true", help="leave the changes that may have been yours"
    )
    _add_shared_options(parser)
    change_options.add_run_and_paths(parser)


def main(args: Namespace) -> int:
    run = change_options.chosen_run(args.run)
    selection = change_options.selection_from(args, History(run.id), args.to)
    return _undo_or_redo(run, selection._replace(unknown=not args.keep_unknown), args)


def configure_redo(parser: ArgumentParser) -> None:
    add_run_argument(parser, "the one in this project that was undone last")
    _add_shared_options(parser)


def redo(args: Namespace) -> int:
    run = change_options.last_undone_here() if args.run is None else find(args.run)
    return _undo_or_redo(run, None, args)


def _add_shared_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--on-conflict",
        choices=("stop", "skip", "overwrite"),
        default="stop",
        help="change nothing (the default), leave those files, or save and replace them",
    )
    parser.add_argument("--dry-run", action="store_true", help="list the changes, and make none")
    add_yes_option(parser)
    add_output_option(parser)


def _undo_or_redo(run: Run, selection: Selection | None, args: Namespace) -> int:
    """Proposes to undo the selection, or without one to redo. Returns the exit code.

    It first finishes any undo or redo that was killed.
    """
    history, store = History(run.id), Store()
    if killed := execute.unfinished(history):
        code = _finish_interrupted(run, store, killed.kind, args)
        # To go on after finishing a redo would reverse one undo more than was asked for.
        if code or args.dry_run or (killed.kind == "redo" and not selection):
            return code
    if selection:
        return _propose(run, plan_undo(history, store, selection, args.on_conflict), args)
    return _propose(run, plan_redo(history, store, args.on_conflict), args)


def _finish_interrupted(run: Run, store: Store, kind: OperationKind, args: Namespace) -> int:
    """Completes the undo or redo that was killed. Returns the exit code."""
    say(f"an earlier {kind} of {_named(run)} was interrupted")
    if args.dry_run:
        say("without --dry-run, this command finishes it")
        return 0
    if not agreed("it must be finished before anything else", yes=args.yes):
        return 1
    return _report(execute.finish(History(run.id), store), f"the {kind} is finished")


def _propose(run: Run, plan: Plan, args: Namespace) -> int:
    """Shows a plan and carries it out if the user agrees. Returns the exit code."""
    if args.output == "json":
        _print_json(plan)
    if plan.is_blocked:
        heading = f"cannot {plan.kind} {_named(run)}, so nothing was changed:"
        say("\n".join([heading, *plan.conflict_lines(None if args.dry_run else LISTED)]))
        say("\n".join(["your options:", *_ways_past_conflict(plan)]))
        return 1
    heading = f"nothing to {plan.kind} for" if plan.is_empty else f"{plan.kind} of"
    listed = [] if args.dry_run else [line for _, line in plan.change_lines(LISTED)]
    say("\n".join([f"{heading} {_named(run)}", *listed]))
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
    return _report(execute.carry_out(plan), plan.tally() + way_back)


def _named(run: Run) -> str:
    command = clip(escape_controls(command_line(run.metadata["command"])), _COMMAND_LIMIT)
    return f"run {run.short_id} ({command}) in {escape_controls(str(History(run.id).workspace))}"


def _report(problems: list[str], success: str) -> int:
    if not problems:
        say(success)
        return 0
    heading = "all was done but the following. If a write failed, the same command tries it again:"
    say("\n".join([heading, *first_lines(problems, LISTED)]))
    return 1


def _ways_past_conflict(plan: Plan) -> list[str]:
    spared = ["those files"] * bool(plan.files.conflicts) + ["git"] * bool(plan.git_conflicts)
    ways = [f"--on-conflict skip        leaves {' and '.join(spared)} alone, and does the rest"]
    if plan.files.conflicts:
        ways.append("--on-conflict overwrite   saves the later edits, and then replaces them")
    if plan.kind == "undo":
        ways.append("--to N, or -- PATH...     chooses other changes; see `crenel diff --steps`")
    return ways


def _print_json(plan: Plan) -> None:
    for path, reason in plan.files.conflicts:
        print_json(
            {
                "action": "conflict",
                "path": change_options.json_path(path),
                "detail": escape_controls(reason),
            }
        )
    for reason in plan.git_conflicts:
        print_json({"action": "conflict", "path": None, "detail": escape_controls(reason)})
    if plan.is_blocked:
        return
    unknown = set(plan.unknown)
    for write in plan.files.writes:
        entry = {"action": ACTIONS[write.verb], "path": change_options.json_path(write.path)}
        print_json(entry | {"folder": write.is_of_folder, "unknown": write.path in unknown})
    for path in plan.files.lost:
        print_json({"action": "lost", "path": change_options.json_path(path)})
    for line in describe_git(plan.git):
        print_json({"action": "git", "path": None, "detail": escape_controls(line)})
