"""Gives an apply the part of its plan that concerns git: commits, refs and the index."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...util.errors import CrenelError
from ..checkpoints.changes import FileChange, GitChange
from ..checkpoints.store import Store
from ..diff.merge import Contents
from ..git import revert
from ..git.apply.plan import plan_git
from ..isolated.copies import copy_of
from .unapplied import CopyWork


class GitWork(NamedTuple):
    """Holds what an apply would do to the user's repositories. Its lines are safe to show."""

    changes: list[GitChange]
    commits: list[str]
    conflicts: list[str]
    notes: list[str]
    left_out: set[str]
    """The files that a branch would not hold."""
    mark: str | None
    """As `ApplySource.git_mark`."""
    rebuilt: set[str]
    """The `.git` of each repository that the run made, and that comes back."""
    receive: Callable[[], list[GitChange]]
    """Puts the objects in the user's repositories, moves no ref, and returns the changes."""
    files_in: Callable[[list[Path], Contents], list[FileChange]] = lambda _folders, _contents: []
    """As `GitPlan.files_in`."""


NO_GIT_WORK = GitWork([], [], [], [], set(), None, set(), list)


def plan_git_work(work: CopyWork, store: Store, branch: str | None) -> GitWork:
    """Plans to bring the copy's commits back, or all of its work to a new branch."""
    if not (copy := copy_of(work.log.run_id)):
        if branch:
            raise CrenelError(
                f"--branch needs the copy of run {work.label}, which is no longer kept"
            )
        return _as_applied_before(work) if work.has_git_work else NO_GIT_WORK
    # A new branch starts at the run's `HEAD`, so it needs even the files that were applied.
    files, message = work.all_files if branch else work.files, f"Work of run {work.label}"
    given = copy.git, work.git_marks, files, store
    plan = plan_git(*given, branch=branch, message=message, histories=work.histories)
    told = plan.commits, plan.conflicts, plan.notes
    parts = plan.left_out, plan.mark, plan.rebuilt, plan.prepare, plan.files_in
    return GitWork(plan.changes, *told, *parts)


def _as_applied_before(work: CopyWork) -> GitWork:
    """Plans to repeat what an undone apply did to git, which is all that a released copy leaves."""
    gone = f"the copy of run {work.label} is no longer kept"
    last = next((each for each in reversed(work.applies) if each.source.git_mark), None)
    if not last:
        return NO_GIT_WORK._replace(conflicts=[f"{gone}, and its commits have gone with it"])
    changes, source = last.made.git, last.source
    if not (source.branch or revert.conflicts(changes)):
        return GitWork(changes, source.commits, [], [], set(), source.git_mark, set(), changes.copy)
    ids = " ".join(line.partition(" ")[0] for line in source.commits)
    way = f"; `git cherry-pick {ids}` brings them" * bool(ids)
    return NO_GIT_WORK._replace(conflicts=[f"{gone}, so its commits cannot be replayed{way}"])
