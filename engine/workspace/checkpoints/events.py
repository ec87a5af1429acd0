"""Puts a run's steps, and the files that they changed, into its record."""

from collections import Counter

from ...record import events
from ...util.text import counted
from ..report import Report
from .changes import Changes, FileChange, FileState, Step

# Changes that get an event of their own: the run's, and those from outside. Steps hold them all.
EVENT_LIMIT, OUTSIDE_LIMIT = 20_000, 1000
# Changes to git that a step's event lists.
_REFS_LISTED = 20
_EVENTS = {
    "created": events.FileCreated,
    "changed": events.FileChanged,
    "deleted": events.FileDeleted,
}


class StepEvents:
    """Reports each step, and each changed file up to a limit."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._counts = Counter[bool]()

    def report(
        self, step: Step, changes: Changes, undone: set[tuple[str, FileState | None]]
    ) -> None:
        """Reports one step. `undone` has the paths and states that an undo or redo has written."""
        if step.number:
            self._report_step(step, changes)
        for change in changes.files:
            if not change.is_of_folder:
                self._report_file(step, change, is_undo=(change.path, change.new) in undone)

    def _report_step(self, step: Step, changes: Changes) -> None:
        refs = [*dict.fromkeys(each.name for each in changes.git if each.kind == "ref")]
        cause = f" ({step.tool_calls[0].label})" if step.tool_calls else ""
        names = [ref.removeprefix("refs/heads/") for ref in refs if ref.startswith("refs/")]
        files = f"{counted(step.files, 'file')}, +{step.added} -{step.removed}"
        git = " ".join(["git", *names[:3]])
        parts = [files] * bool(step.files) + [git] * bool(changes.git)
        message = f"step {step.number}: {', '.join(parts) or 'folders only'}{cause}"
        event = events.StepTaken(
            msg=message,
            step=step.number,
            digest=step.digest,
            files=step.files,
            added=step.added,
            removed=step.removed,
            refs=refs[:_REFS_LISTED],
            left_out=changes.left_out[:_REFS_LISTED],
            tool_calls=[call._asdict() for call in step.tool_calls],
        )
        self._report(event)

    def _report_file(self, step: Step, change: FileChange, *, is_undo: bool) -> None:
        outside = change.by == "outside"
        self._counts[outside] += 1
        room = (OUTSIDE_LIMIT if outside else EVENT_LIMIT) - self._counts[outside]
        path, verb = change.path, change.without_folders().verb
        if room >= 0 and outside:
            by, how = ("undo", "by an undo or redo") if is_undo else (change.by, "from outside")
            message = f"{path} was {verb} {how}"
            self._report(events.ChangedOutside(msg=message, path=path, change=verb, by=by))
        elif room >= 0:
            message = f"{verb} {path}" + " (by whom is unknown)" * (change.by == "unknown")
            self._report(_EVENTS[verb](msg=message, path=path, by=change.by, step=step.number))
        elif room == -1:
            whose = "from outside" if outside else "to files"
            message = f"further changes {whose} get no event, but checkpoints hold them all"
            self._report(events.WatchLimited(msg=message, limit="events"))
