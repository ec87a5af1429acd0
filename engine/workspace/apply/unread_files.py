"""Applies the files that checkpoints have not read, such as large ones, from the copy itself.

Such a file is known by its size and time, which a copy of it keeps.
"""

import os
import shutil
import stat
from contextlib import suppress

from ...guest.nofollow import open_as_owner
from ...util import paths
from ...util.errors import CrenelError
from ...util.text import escape_controls
from ..checkpoints import large_files
from ..checkpoints.changes import FileChange, FileState, is_unread, unread_id, unread_stat
from ..checkpoints.history import History
from ..checkpoints.store import Store
from ..undo.workspace_access import WorkspaceAccess


def as_found(change: FileChange, disk: WorkspaceAccess, earlier: dict[str, str]) -> FileChange:
    """Gives each unread side of a change the id of the user's file, if that is the same file.

    `earlier` is `History.copies`, which has the ids of the files that an earlier apply wrote.
    """

    def renamed(state: FileState | None) -> FileState | None:
        if state and (found := _found_at(change.path, state, disk)):
            return state._replace(content=earlier.get(own := unread_id(found), own))
        return state

    return change._replace(old=renamed(change.old), new=renamed(change.new))


def still_in_copy(changes: list[FileChange], history: History) -> set[str]:
    """Returns the ids of the unread contents that the copy holds as they were checkpointed."""
    if unread := [(path, new) for path, _, new, _ in changes if new and is_unread(new)]:
        with suppress(CrenelError), WorkspaceAccess(history) as copy:
            return {new.content for path, new in unread if _found_at(path, new, copy)}
    return set()


def store_from_copy(writes: list[FileChange], history: History, store: Store) -> None:
    """Copies the unread files that the writes need into the store. Raises CrenelError or OSError.

    It never links one, since a sandbox could then write to the user's file.
    """
    for path, old, new, _ in writes:
        is_needed = new and is_unread(new) and not (old and old.content == new.content)
        if not (new and is_needed) or large_files.is_kept(store, new):
            continue
        with (
            WorkspaceAccess(history) as copy,
            open_as_owner(*copy.locate(path)) as source,
            paths.writing_private(store.large_file(new.content)) as target,
        ):
            shutil.copyfileobj(source, target)
            if not _is_same(os.fstat(source.fileno()), new):
                name = escape_controls(path)
                raise CrenelError(f"{name} changed in the copy, so nothing was changed. Try again")
            target.flush()
            os.fsync(target.fileno())


def _found_at(path: str, state: FileState, disk: WorkspaceAccess) -> os.stat_result | None:
    """Returns the stat of what is at the path, if that is this unread file or a copy of it."""
    if is_unread(state):
        with suppress(OSError):
            folder, name = disk.locate(path)
            if _is_same(found := os.lstat(name, dir_fd=folder), state):
                return found
    return None


def _is_same(found: os.stat_result, state: FileState) -> bool:
    size_and_time = found.st_size, found.st_mtime_ns
    return stat.S_ISREG(found.st_mode) and size_and_time == unread_stat(state)[1:]
