"""Plans an undo or a redo. A plan changes nothing until `execute.carry_out` is given it.

    plan = plan_undo(history, store, Selection(step=3))    # or paths=("src/a.py",)
    if plan.is_blocked:
        show(describe.conflicts(plan))
    elif not plan.is_empty and confirmed(describe.changes(plan) + describe.notes(plan)):
        show(execute.carry_out(plan))

Both planners read the disk, so a user interface calls them in a thread. They raise CrenelError if
the run has no checkpoints or no such step or path, if its workspace has gone, or while
`execute.unfinished` returns an operation, which `execute.finish` then completes.
"""

from dataclasses import dataclass, replace
from typing import Literal

from ...util.errors import CrenelError
from ...util.text import first_few
from ..checkpoints.changes import FileChange, GitChange
from ..checkpoints.history import History, OperationKind, in_force
from ..checkpoints.store import Store
from ..diff.merge import Contents
from ..diff.timeline import EVERYTHING, Selection, Timeline, by_path
from ..git import revert
from ..git.changes import for_paths, net
from .reversal import Reversal
from .workspace_access import WorkspaceAccess

type OnConflict = Literal["stop", "skip", "overwrite"]
"""`skip` leaves the files that conflict as they are. `overwrite` saves and replaces them.

With either, git is left as it is if any of its changes conflicts.
"""

_BRANCHES = "refs/heads/"


@dataclass(frozen=True)
class Plan:
    """Holds all that an undo or redo would change, and what it would leave."""

    history: History
    kind: OperationKind
    on_conflict: OnConflict
    number: int
    """The place that it would have in the log. Another undo or redo makes it stale."""
    contents: Contents
    files: Reversal
    """Has the `writes`, each from what is there to what will be, and the `conflicts`."""
    git: list[GitChange]
    git_conflicts: list[str]
    """Sentences. If there are any, `git` is empty."""
    unknown: tuple[str, ...] = ()
    """The files to be written whose changes may not have been the command's."""
    outside: int = 0
    """How many files have changes from outside, which stay."""
    left_out: tuple[str, ...] = ()
    """The folders that changed and are in no checkpoint."""
    undoes_files: tuple[tuple[int, str], ...] = ()
    undoes_git: tuple[tuple[int, int], ...] = ()
    """As in `Operation`."""

    @property
    def is_blocked(self) -> bool:
        """Returns whether a conflict stops it."""
        return self.on_conflict == "stop" and bool(self.files.conflicts or self.git_conflicts)

    @property
    def is_empty(self) -> bool:
        return not self.files.writes and not self.git


def plan_undo(
    history: History,
    store: Store,
    selection: Selection = EVERYTHING,
    on_conflict: OnConflict = "stop",
) -> Plan:
    """Plans to take back the selected changes, less those that are undone already."""
    timeline = _checked_timeline(history)
    chosen = [
        (place, change)
        for place, change in timeline.files(selection)
        if (place, change.path) not in timeline.undone_files
    ]
    git = {
        (place, index): change
        for place in timeline.places(selection)
        for index, change in enumerate(timeline.changes(place).git)
        if (place, index) not in timeline.undone_git
    }
    if selection.paths:
        absolute = [history.workspace / path for path in selection.paths]
        wanted = set(for_paths([*git.values()], absolute))
        git = {key: change for key, change in git.items() if change in wanted}
        if not (git or any(timeline.files(selection._replace(outside=True, unknown=True)))):
            raise CrenelError(f"no checkpoint has such a change to {first_few(selection.paths)}")
    chains = by_path(change for _, change in chosen)
    plan = _plan("undo", timeline, store, chains, [*git.values()], on_conflict)
    files, written = plan.files, {write.path for write in plan.files.writes}
    not_undone = {*files.lost, *files.staying, *(conflict.path for conflict in files.conflicts)}
    not_undone |= _superseded(timeline, selection, {p for p in chains if chains[p]} - written)
    unknown = {c.path for _, c in chosen if c.by == "unknown" and not c.is_of_folder}
    return replace(
        plan,
        unknown=tuple(sorted(unknown & written)),
        outside=len(timeline.from_outside(selection)),
        left_out=tuple(timeline.left_out(selection)),
        undoes_files=tuple((place, c.path) for place, c in chosen if c.path not in not_undone),
        undoes_git=() if plan.git_conflicts else tuple(git),
    )


def plan_redo(history: History, store: Store, on_conflict: OnConflict = "stop") -> Plan:
    """Plans to reverse the latest undo that is not redone. Raises CrenelError if there is none.

    Carry it out even if it is empty, so that the next redo reaches the undo before.
    """
    timeline = _checked_timeline(history)
    if not (undos := in_force(timeline.log)):
        raise CrenelError(f"run {history.run_id[:8]} has no undo to reverse")
    made = history.load(undos[-1].digest)
    return _plan("redo", timeline, store, by_path(made.files), made.git, on_conflict)


def _checked_timeline(history: History) -> Timeline:
    """Returns the run's timeline. Raises CrenelError if an undo or redo has not finished."""
    timeline = Timeline(history)
    if timeline.log and (last := timeline.log[-1]).ended is None:
        raise CrenelError(
            f"an earlier {last.kind} has not finished. "
            f"If it was interrupted, `crenel {last.kind} {history.run_id[:8]}` finishes it"
        )
    return timeline


def _plan(
    kind: OperationKind,
    timeline: Timeline,
    store: Store,
    chains: dict[str, list[FileChange]],
    git: list[GitChange],
    on_conflict: OnConflict,
) -> Plan:
    history, contents = timeline.history, Contents(store)
    with WorkspaceAccess(history) as disk:
        files = Reversal(chains, timeline, disk, contents, overwrite=on_conflict == "overwrite")
    git, conflicts = _reversed_git(git)
    git = [] if conflicts else git
    return Plan(history, kind, on_conflict, len(timeline.log), contents, files, git, conflicts)


def _reversed_git(changes: list[GitChange]) -> tuple[list[GitChange], list[str]]:
    """Returns the changes that take these back, and the conflicts.

    A name goes back no further than the value that someone else last gave it. For a branch that is
    a conflict, since the files go back all the way.
    """
    backwards: dict[tuple[str, str, str], GitChange] = {}
    interrupted: set[tuple[str, str, str]] = set()
    for change in reversed(changes):
        key = change[:3]
        later = backwards.get(key, change._replace(old=change.new))
        if later.new != change.new:
            interrupted.add(key)
        if key not in interrupted:
            backwards[key] = later._replace(new=change.old)
    conflicts = [
        f"{name.removeprefix(_BRANCHES)} was moved from outside, between two of the run's changes"
        for _, kind, name in sorted(interrupted)
        if kind == "ref" and (name == "HEAD" or name.startswith(_BRANCHES))
    ]
    git = net(backwards.values())
    return git, conflicts + (revert.conflicts(git) if git else [])


def _superseded(timeline: Timeline, selection: Selection, unwritten: set[str]) -> set[str]:
    """Returns the paths that need no write only because of a later step that is in force."""
    later = range(timeline.places(selection).stop, len(timeline.steps)) if unwritten else ()
    return unwritten.intersection(
        change.path
        for place in later
        for change in timeline.changes(place).files
        if change.by != "outside" and (place, change.path) not in timeline.undone_files
    )
