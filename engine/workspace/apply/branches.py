"""Names the branches that take a run's work, and tells whether the user has merged one."""

from itertools import chain, count
from pathlib import Path

from ...record.runs import Run
from .host_git import ask_git
from .log import LoggedApply


def branch_for(run: Run, folder: Path) -> str:
    """Returns a name for a new branch with the run's work, in the folder's repository."""
    name = "crenel-" + (run.label if run.label.replace("-", "").isalnum() else run.short_id)
    taken = (ask_git(folder, "for-each-ref", "--format=%(refname)", "refs/heads") or "").split()
    names = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(each for each in names if f"refs/heads/{each}" not in taken)


def is_merged(applied: LoggedApply, folder: Path) -> bool:
    """Returns whether the folder's `HEAD` holds the commit at which an apply left its branch."""
    ref = f"refs/heads/{applied.source.branch}"
    tips = (each.new for each in applied.made.git if each.name == ref and each.new)
    answers = (ask_git(folder, "merge-base", "--is-ancestor", tip, "HEAD") for tip in tips)
    return any(answer is not None for answer in answers)
