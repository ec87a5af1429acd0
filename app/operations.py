"""Holds what `undo`, `redo` and `apply` share: options, reports, and finishing after a kill."""

from argparse import ArgumentParser, Namespace

from ..engine.record.runs import Run
from ..engine.record.text_formats import command_line
from ..engine.util.text import clip, escape_controls, first_lines
from ..engine.workspace.apply.undo_target import histories_of
from ..engine.workspace.checkpoints.history import History, OperationKind
from ..engine.workspace.checkpoints.store import Store
from ..engine.workspace.git.changes import describe_git
from ..engine.workspace.undo import execute
from ..engine.workspace.undo.plan import Plan
from .change_options import json_path
from .messages import add_yes_option, agreed, say
from .output import add_output_option, print_json

# More paths than this would push the question's subject off the screen.
LISTED = 20
_COMMAND_LIMIT = 60


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--on-conflict",
        choices=("stop", "skip", "overwrite"),
        default="stop",
        help="change nothing (the default), leave those files, or save and replace them",
    )
    parser.add_argument("--dry-run", action="store_true", help="list the changes, and make none")
    add_yes_option(parser)
    add_output_option(parser)


def finish_interrupted(run: Run, args: Namespace) -> tuple[OperationKind | None, int]:
    """Completes any operation on the run that was killed. Returns its kind and the exit code."""
    for history in histories_of(run.id):
        if not (killed := execute.unfinished(history)):
            continue
        say(f"an earlier {killed.kind} of {named(run, history)} was interrupted")
        if args.dry_run:
            say("without --dry-run, this command finishes it")
            return killed.kind, 0
        if not agreed("it must be finished before anything else", yes=args.yes):
            return killed.kind, 1
        problems = execute.finish(history, Store())
        return killed.kind, report(problems, f"the {killed.kind} is finished")
    return None, 0


def named(run: Run, history: History) -> str:
    """Names a run, and the folder that an operation on this history of it would change."""
    command = clip(escape_controls(command_line(run.metadata["command"])), _COMMAND_LIMIT)
    folder = f"its copy of {origin}" if (origin := history.origin) else str(history.workspace)
    return f"run {run.label} ({command}) in {escape_controls(folder)}"


def report(problems: list[str], success: str) -> int:
    if not problems:
        say(success)
        return 0
    heading = "all was done but the following. If a write failed, the same command tries it again:"
    say("\n".join([heading, *first_lines(problems, LISTED)]))
    return 1


def print_plan(plan: Plan) -> None:
    """Prints a plan as JSON: its conflicts and then, unless they stop it, its changes."""
    for path, reason in plan.files.conflicts:
        detail = escape_controls(reason)
        print_json({"action": "conflict", "path": json_path(path), "detail": detail})
    for reason in plan.git_conflicts:
        print_json({"action": "conflict", "path": None, "detail": escape_controls(reason)})
    if plan.is_blocked:
        return
    unknown = set(plan.unknown)
    for write in plan.files.writes:
        entry = {"action": plan.actions[write.verb], "path": json_path(write.path)}
        print_json(entry | {"folder": write.is_of_folder, "unknown": write.path in unknown})
    for path in plan.files.lost:
        print_json({"action": "lost", "path": json_path(path)})
    for line in describe_git(plan.git):
        print_json({"action": "git", "path": None, "detail": escape_controls(line)})
