"""`crenel apply` merges an isolated run's work into the user's folder, or leaves it on a branch."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from ...engine.record.runs import Run
from ...engine.util.errors import CrenelError
from ...engine.workspace.apply import execute
from ...engine.workspace.apply.advice import next_steps, require_isolated, ways_past_conflict
from ...engine.workspace.apply.log import one_at_a_time
from ...engine.workspace.apply.plan import ApplyPlan, ApplyRequest, plan_apply
from ...engine.workspace.apply.unapplied import CopyWork
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.undo.execute import StalePlan
from .. import change_options, operations
from ..messages import agreed, say
from ..operations import LISTED
from ..output import print_json, print_lines


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="an isolated run's name, id or prefix")
    parser.add_argument(
        "--branch", metavar="NAME", help="leave the work on a new branch, and change no file"
    )
    operations.add_options(parser)
    change_options.add_paths(parser)


def main(args: Namespace) -> int:
    run = change_options.chosen_run(args.run)
    paths = change_options.relative_paths(require_isolated(run), args.paths)
    if args.branch == "":
        raise CrenelError("--branch needs a name")
    if args.branch and paths:
        raise CrenelError("--branch takes all of a run's work, so it cannot be given paths")
    request = ApplyRequest(paths, args.branch, args.on_conflict)
    finished, code = operations.finish_interrupted(run, args)
    if code or (finished and args.dry_run):
        return code
    if finished == "apply" and args.branch and _last_branch(run) == args.branch:
        return 0  # The same command again must not fail on its own branch.
    if args.yes and not args.dry_run:
        # Under one lock from the plan to the last write, applies at once simply take turns.
        with one_at_a_time():
            plan = plan_apply(run.id, Store(), request)
            _show(run, plan, args)
            if not plan.has_work:
                return int(plan.is_blocked)
            return operations.report(execute.carry_out(plan), next_steps(run, plan))
    explanation = "no file is touched" if args.branch else "what this replaces is saved first"
    return propose(
        run,
        request,
        show=lambda plan: _show(run, plan, args),
        is_agreed=lambda _: None if args.dry_run else agreed(explanation, yes=False),
    )


def propose(
    run: Run,
    request: ApplyRequest,
    show: Callable[[ApplyPlan], None],
    is_agreed: Callable[[ApplyPlan], bool | None],
) -> int:
    """Shows a plan and carries it out if that is agreed. Returns the exit code.

    An answer of None leaves it without a failure. If the plan no longer holds, it starts again.
    """
    while True:
        with one_at_a_time():
            plan = plan_apply(run.id, Store(), request)
        show(plan)
        if not plan.has_work:
            return int(plan.is_blocked)
        if not (answer := is_agreed(plan)):
            return int(answer is False)
        try:
            return operations.report(execute.carry_out_as_agreed(plan), next_steps(run, plan))
        except StalePlan as stale:
            say(f"{stale.what} in the meantime, so nothing was changed. This is how it stands now")


def _last_branch(run: Run) -> str | None:
    return CopyWork(run.id).applies[-1].source.branch


def _show(run: Run, plan: ApplyPlan, args: Namespace) -> None:
    if args.output == "json":
        operations.print_plan(plan)
        for commit in [] if plan.is_blocked else plan.git_work.commits:
            print_json({"action": "commit", "path": None, "detail": commit})
        for why, names in plan.cautions().items():
            for path in map(change_options.json_path, names):
                print_json({"action": "review", "path": path, "detail": why})
        left = sorted(plan.git_work.left_out) if plan.request.branch else plan.held_back
        left = [*left, *plan.left_out, *plan.by_products, *plan.set_aside]
        for path in map(change_options.json_path, left):
            print_json({"action": "left", "path": path})
    describe(run, plan, whole=args.dry_run, to_stdout=args.dry_run and args.output != "json")


def describe(run: Run, plan: ApplyPlan, *, whole: bool = False, to_stdout: bool = False) -> None:
    """Tells what a plan would do, or what stops it and the ways on."""
    named, most = operations.named(run, plan.history), None if whole else LISTED
    if plan.is_blocked:
        say(
            "\n".join(
                [f"cannot apply {named}, so nothing was changed:", *plan.conflict_lines(most)]
            )
        )
        ways = ways_past_conflict(run, plan)
        say("\n".join(["your options:", *(f"{how}\n    {what}" for how, what in ways)]))
        return
    for line in plan.caution_lines():
        say(line)
    lines = [line for _, line in plan.change_lines(most)]
    heading = "nothing to apply for" if plan.is_empty else "apply of"
    say("\n".join([f"{heading} {named}", *([] if whole else lines)]))
    if to_stdout:
        print_lines(lines)
    for note in plan.notes(LISTED):
        say(note)
