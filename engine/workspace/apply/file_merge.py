"""Plans an apply's writes to the user's files, and words their conflicts."""

from collections.abc import Iterable, Iterator

from ..checkpoints.changes import FileChange, same_content
from ..diff import merge
from ..diff.merge import Contents
from ..diff.timeline import Timeline
from ..undo.plan import OnConflict
from ..undo.reversal import Conflict, Reversal
from ..undo.workspace_access import WorkspaceAccess
from . import unread_files
from .git_work import GitWork
from .held_back import obeyed_on_host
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
            known = (unread_files.as_found(change, disk, earlier) for change in wanted)
            chains = _opposites(known)
            return Reversal(chains, timeline, disk, contents, overwrite=overwrite, offered=offered)

        files, renames = plan(changes), Renames(changes, work, disk, contents)
        met = {each.path for each in files.conflicts}
        met.update(_lost_modes([c for c in changes if c.path not in met], files, disk))
        disputed = [] if on_conflict == "overwrite" else renames.take_disputed()
        if met or disputed:
            renames.follow(sorted(met))
            files = plan(renames.changes.values(), on_conflict == "overwrite")
        files.conflicts += disputed
    deleted = {change.path for change in changes if change.new is None}
    reworded = (
        Conflict(path, _DELETED_BY_RUN if path in deleted and why in _REASONS else why)
        for path, why in files.conflicts
    )
    conflicts = [Conflict(path, _REASONS.get(why, why)) for path, why in reworded]
    files.conflicts = sorted([*conflicts, *(Conflict(path, _NOT_IN_COPY) for path in files.lost)])
    return files, renames.followed


def add_committed_dependencies(
    files: Reversal, work: CopyWork, git: GitWork, timeline: Timeline, contents: Contents
) -> None:
    """Adds writes for what git will track in dependency folders, which no checkpoint holds.

    Where such a file conflicts the user's stays, and shows in `git status`.
    """
    folders = [work.workspace / path for path in work.left_out if path not in work.irreplaceable]
    if not (folders and (changes := git.files_in(folders, contents))):
        return
    held_back = obeyed_on_host(work.workspace, changes, git.rebuilt)
    chains = _opposites(change for change in changes if change.path not in held_back)
    with WorkspaceAccess(work.log) as disk:
        more = Reversal(chains, timeline, disk, contents, overwrite=False).writes
    files.writes = sorted({write.path: write for write in (*more, *files.writes)}.values())


def _opposites(changes: Iterable[FileChange]) -> dict[str, list[FileChange]]:
    """Returns the chains for a `Reversal`, since to make a change is to take its opposite back."""
    return {path: [FileChange(path, new, old)] for path, old, new, _ in changes}


def _lost_modes(changes: list[FileChange], files: Reversal, disk: WorkspaceAccess) -> Iterator[str]:
    """Yields the files whose mode one side changed, and that the other side no longer has."""
    replaced = {write.path: write.old for write in files.writes}
    for path, old, new, _ in changes:
        if not (old and old.is_file):
            continue
        is_users_chmod = not new and (replaced.get(path) or old).mode != old.mode
        if is_users_chmod or (same_content(old, new) and not disk.state(path)):
            yield path
