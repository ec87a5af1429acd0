"""Moves unread files between the workspace and the store: by a hard link, or else by a copy."""

import os
import shutil
from contextlib import suppress

from ...util import paths
from ..checkpoints.changes import FileState
from ..checkpoints.store import Store
from ..diff.contents import unread_stat
from .disk import open_file


def is_kept(store: Store, state: FileState) -> bool:
    """Returns whether the store has the file, unchanged through any other link to it."""
    inode, size, time = unread_stat(state)
    try:
        found = store.large_file(state.content).lstat()
    except FileNotFoundError:
        return False
    return found.st_size == size and (found.st_ino != inode or found.st_mtime_ns == time)


def keep(store: Store, state: FileState, folder: int, name: str) -> None:
    """Puts a file of the workspace in the store, and leaves it where it is."""
    if is_kept(store, state):
        return
    place = store.large_file(state.content)
    draft = paths.make_private(place.parent) / f".{place.name}.{os.getpid()}"
    try:
        try:
            os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
        except OSError:
            with open_file(folder, name) as source, open(draft, "xb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
        draft.replace(place)
    finally:
        draft.unlink(missing_ok=True)


def fetch(store: Store, state: FileState, folder: int, name: str) -> None:
    """Makes a new file in the workspace from the store's, with the time that it had."""
    place = store.large_file(state.content)
    with suppress(OSError):
        if place.lstat().st_nlink == 1:  # Or it would be one file with another that is in use.
            os.link(place, name, dst_dir_fd=folder)
    try:
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    except FileExistsError:
        pass
    else:
        with open(fd, "wb") as copy, open_file(None, place) as source:
            shutil.copyfileobj(source, copy)
    time = unread_stat(state)[2]
    os.utime(name, ns=(time, time), dir_fd=folder, follow_symlinks=False)


def release(store: Store, state: FileState) -> None:
    """Drops the store's link to a file that is back in the workspace."""
    with suppress(FileNotFoundError):
        if (place := store.large_file(state.content)).lstat().st_nlink > 1:
            place.unlink()
