"""Plans an undo or a redo. A plan changes nothing until `execute.carry_out` is given it.

    plan = plan_undo(history, store, Selection(step=3))    # or paths=("src/a.py",)
    if plan.is_blocked:
        show(plan.conflict_lines())
    elif not plan.is_empty and confirmed(plan.change_lines() + plan.notes()):
        show(execute.carry_out(plan))

Both planners read the disk, so a user interface calls them in a thread. They raise CrenelError if
the run has no checkpoints or no such step or path, if its workspace has gone, or while
`execute.unfinished` returns an operation, which `execute.finish` then completes.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import ClassVar, Literal

from ...record.runs import is_alive
from ...util import paths
from ...util.errors import CrenelError
from ...util.text import counted, escape_controls, first_few, first_lines, headed_lists
from ..checkpoints.changes import FileChange, GitChange
from ..checkpoints.history import History, OperationKind, in_force
from ..checkpoints.store import Store
from ..diff.merge import Contents
from ..diff.timeline import EVERYTHING, Selection, Timeline, by_path
from ..git.changes import describe_git, for_paths
from .git_reversal import reversed_git
from .reversal import Reversal
from .workspace_access import WorkspaceAccess

type OnConflict = Literal["stop", "skip", "overwrite"]
"""`skip` leaves the files that conflict as they are. `overwrite` saves and replaces them.

With either, git is left as it is if any of its changes conflicts.
"""


@dataclass(frozen=True)
class Plan:
    """Holds all that an undo or redo would change, and what it would leave.

    The lines that describe it to the person who must agree are safe to show.
    """

    actions: ClassVar = {"created": "restore", "changed": "revert", "deleted": "remove"}
    """What the user is told that a write does, by its verb."""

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
    def is_of_apply(self) -> bool:
        """Returns whether it concerns an apply, and not the run's own steps."""
        return not self.history.is_watched

    @property
    def is_empty(self) -> bool:
        return not self.files.writes and not self.git

    @property
    def has_work(self) -> bool:
        """Returns whether to carry it out. An empty redo lets the next reach the undo before."""
        has_effect = self.kind == "redo" or not self.is_empty or self._only_unapplies
        return has_effect and not self.is_blocked

    @property
    def _only_unapplies(self) -> bool:
        """Returns whether it undoes an apply whose changes have gone, as after `git restore`."""
        return self.is_of_apply and self.is_empty and bool(self.undoes_files)

    def tally(self) -> str:
        """Returns a phrase such as "2 restored, 1 removed, 1 change to git"."""
        parts = self._file_counts()
        if git := describe_git(self.git):
            parts.append(f"{counted(len(git), 'change')} to git")
        return ", ".join(parts) or "nothing"

    def change_lines(self, most: int | None = None) -> list[tuple[str, str]]:
        """Lists what the plan would do to the first `most` paths, and then to git.

        Each item is one of `actions`, `git` or nothing, and a line that starts with that word.
        """
        writes = self._shown_writes()
        actions = [self.actions[write.verb] for write in writes[:most]]
        lines = [f"{self.actions[w.verb]:<8}{w.path}{'/' * w.is_of_folder}" for w in writes]
        found = [*zip_longest(actions, first_lines(lines, most), fillvalue="")]
        found += (("git", f"git     {line}") for line in describe_git(self.git))
        return [(name, escape_controls(line)) for name, line in found]

    def conflict_lines(self, most: int | None = None) -> list[str]:
        """Lists the first `most` files that conflict, with the reason, and then git's."""
        lines = [f"{conflict.path} {conflict.reason}" for conflict in self.files.conflicts]
        return [*map(escape_controls, first_lines(lines, most) + self.git_conflicts)]

    def notes(self, most: int = 20) -> list[str]:
        """Lists what else one should know first: doubtful changes, and all that stays."""
        files = self.files
        named = {
            "these changes may have come from outside the sandbox": self.unknown,
            "later edits are saved and then overwritten in": files.overwritten,
            "left as they are, because of a conflict": [each.path for each in files.conflicts],
            "cannot be restored, since no copy was saved": files.lost,
            "changed, but in no checkpoint": self.left_out,
            "not removed, since they hold something else": sorted(files.staying),
            "restored without the setuid or setgid bit": files.without_set_id,
        }
        lines = headed_lists(named, most)
        lines += (
            f"git is left as it is: {escape_controls(conflict)}" for conflict in self.git_conflicts
        )
        if self._only_unapplies:
            lines.append(
                "your folder no longer has these changes, so they count as unapplied again"
            )
        if self.outside:
            lines.append(f"changes from outside stay, in {counted(self.outside, 'file')}")
        if self.history.origin and not self.is_empty:
            lines.append("this changes the run's copy. Your folder changes only on `crenel apply`")
        is_live = not self.is_of_apply and is_alive(paths.run_dir(self.history.run_id))
        if is_live and not self.is_empty:
            lines.append("the run is still live, and its command is not told of this")
        return lines

    def _file_counts(self) -> list[str]:
        files = Counter[str](write.verb for write in self._shown_writes())
        past = {verb: f"{action.removesuffix('e')}ed" for verb, action in self.actions.items()}
        return [f"{files[verb]} {word}" for verb, word in past.items() if files[verb]]

    def _shown_writes(self) -> list[FileChange]:
        """Returns the writes, less the folders that merely come or go with what is in them."""
        writes = self.files.writes
        parents = {write.path.rpartition("/")[0] for write in writes}
        return [
            w for w in writes if not (w.is_of_folder and w.verb != "changed" and w.path in parents)
        ]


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
        for place in timeline.git_places(selection)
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
    """Plans to reverse the latest undo that is not redone. Raises CrenelError if there is none."""
    timeline = _checked_timeline(history)
    if not (undos := in_force(timeline.log)):
        raise CrenelError(f"run {history.run_id[:8]} has no undo to reverse")
    made = history.load(undos[-1].digest)
    return _plan("redo", timeline, store, by_path(made.files), made.git, on_conflict)


def _checked_timeline(history: History) -> Timeline:
    require_finished(history)
    return Timeline(history)


def require_finished(history: History) -> None:
    """Raises CrenelError if the history's last operation is under way, or was killed."""
    if (log := history.operations()) and (last := log[-1]).ended is None:
        raise CrenelError(
            f"an earlier {last.kind} has not finished. "
            f"If it was interrupted, `crenel {last.kind} {history.run_id[:8]}` finishes it"
        )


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
    git, conflicts = reversed_git(git)
    git = [] if conflicts else git
    return Plan(history, kind, on_conflict, len(timeline.log), contents, files, git, conflicts)


def _superseded(timeline: Timeline, selection: Selection, unwritten: set[str]) -> set[str]:
    """Returns the paths that need no write only because of a later step that is in force."""
    later = range(timeline.places(selection).stop, len(timeline.steps)) if unwritten else ()
    return unwritten.intersection(
        change.path
        for place in later
        for change in timeline.changes(place).files
        if change.by != "outside" and (place, change.path) not in timeline.undone_files
    )
