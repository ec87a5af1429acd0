"""Plans an apply's writes to the user's files, and words their conflicts."""

from collections.abc import Iterable

from ..checkpoints.changes import FileChange
from ..diff import merge
from ..diff.merge import Contents
from ..diff.timeline import Timeline
from ..undo.plan import OnConflict
from ..undo.reversal import Conflict, Reversal
from ..undo.workspace_access import WorkspaceAccess
from . import unread_files
from .renames import Renames
from .unapplied import CopyWork

_REASONS = {
    merge.DELETED: "was changed by the run, and deleted in your folder",
    merge.MADE_AGAIN: "was created both by the run and in your folder",
    merge.CHANGED: "was changed both by the run and in your folder",
    merge.BINARY: "is binary, and was changed both by the run and in your folder",
    merge.SAME_LINES: "was changed in the same lines by the run and in your folder",
}
_DELETED_BY_RUN = "was deleted by the run, and changed in your folder"
_NOT_IN_COPY = "is in no checkpoint, and has changed in the copy since the last one"


def merge_files(
    changes: list[FileChange],
    work: CopyWork,
    timeline: Timeline,
    contents: Contents,
    on_conflict: OnConflict,
) -> tuple[Reversal, dict[str, str]]:
    """Returns the writes, and the new path of each renamed file whose edits they carry over."""
    offered = unread_files.still_in_copy(changes, work.histories[-1])
    with WorkspaceAccess(work.log) as disk:
        earlier = work.log.copies()

        def plan(wanted: Iterable[FileChange], overwrite: bool = False) -> Reversal:
            """Plans the writes. To make a change is to take its opposite back."""
            known = (unread_files.as_found(change, disk, earlier) for change in wanted)
            chains = {path: [FileChange(path, new, old)] for path, old, new, _ in known}
            return Reversal(chains, timeline, disk, contents, overwrite=overwrite, offered=offered)

        files, renames = plan(changes), Renames(changes, work, disk, contents)
        if files.conflicts:
            renames.follow(each.path for each in files.conflicts)
            files = plan(renames.changes.values(), on_conflict == "overwrite")
    deleted = {change.path for change in changes if change.new is None}
    reworded = (
        Conflict(path, _DELETED_BY_RUN if path in deleted and why in _REASONS else why)
        for path, why in files.conflicts
    )
    conflicts = [Conflict(path, _REASONS.get(why, why)) for path, why in reworded]
    files.conflicts = sorted([*conflicts, *(Conflict(path, _NOT_IN_COPY) for path in files.lost)])
    return files, renames.followed
