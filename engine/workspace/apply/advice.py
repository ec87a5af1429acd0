"""Words what a person can do before and after an apply, for the command line and the dashboard."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ...record.runs import Run
from ...util.errors import CrenelError
from ...util.text import escape_controls
from ..checkpoints.history import History
from ..git.repositories import enclosing
from ..isolated.copies import copy_of
from .branches import branch_for

if TYPE_CHECKING:
    from .plan import ApplyPlan


def require_isolated(run: Run) -> Path:
    """Returns the folder that a run's work is applied to. Raises CrenelError if there is none."""
    history = History(run.id)
    if origin := history.origin:
        return origin
    if run.metadata.get("copy_id"):
        return history.workspace  # This raises, and says that the checkpoints have gone.
    raise CrenelError(
        f"run {run.label} wrote straight to its folder, so there is nothing to apply. "
        "Only a run that was started with --isolate has a copy"
    )


def can_take_branch(plan: "ApplyPlan") -> bool:
    """Returns whether the work of a plan for the folder could go on a branch instead."""
    work = plan.work
    return bool(not plan.request.branch and enclosing(work.workspace) and copy_of(work.log.run_id))


def ways_past_conflict(run: Run, plan: "ApplyPlan") -> list[tuple[str, str]]:
    """Returns commands that get past a plan's conflict, each with what it does."""
    apply, branch = f"crenel apply {shlex.quote(run.label)}", branch_for(run, plan.work.workspace)
    ways: list[tuple[str, str]] = []
    if can_take_branch(plan):
        what = "lets you resolve it in git. Commit your own edits to those files before the merge"
        ways.append((f"{apply} --branch {branch} && git merge {branch}", what))
    no_commit = ". It brings no commit" * bool(plan.git_conflicts)
    rest = (
        "applies the other files, and leaves those" if plan.files.conflicts else "applies the files"
    )
    ways.append((f"{apply} --on-conflict skip", rest + no_commit))
    if plan.files.conflicts:
        what = "saves your version of those files, and takes the run's" + no_commit
        ways.append((f"{apply} --on-conflict overwrite", what))
    ways.append((f"{apply} -- PATH...", "applies only the files that you name"))
    return ways


def next_steps(run: Run, plan: "ApplyPlan") -> str:
    """Says what an apply has done, and how to go on or back."""
    if plan.is_empty:
        rest = "rest of the " * bool(plan.files.conflicts or plan.set_aside)
        return f"no file had to change; the {rest}work now counts as applied"
    back = f"`crenel undo {shlex.quote(run.label)}` takes this back"
    if branch := plan.request.branch:
        name = escape_controls(branch)
        return (
            f"the work is on branch {name}; `git merge {shlex.quote(name)}` merges it, and {back}"
        )
    return f"applied: {plan.tally()}; {back}"
