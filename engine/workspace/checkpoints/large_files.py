"""Saves and restores the files that are too large to be read at each checkpoint.

A run copies one into the store only when it is deleted or replaced. Undo moves them between the
workspace and the store by a hard link, or else by a copy.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ...guest.nofollow import open_as_owner, open_file
from ...util import paths
from .changes import FileChange, FileState, unread_id, unread_stat
from .store import FILE_LIMIT, Store

_COPY_SIZE = 1 << 20


class LargeFiles:
    """Holds the user's large files open, so that one can still be copied after it is deleted.

    A hard link would do as well, but gzip and xz refuse a file that has one.
    """

    def __init__(self, root: Path, store: Store, files: Iterable[tuple[str, str]]) -> None:
        """Opens the files, each of which is given as its path and its content id."""
        self._root, self._store = str(root), store
        self._held: dict[str, int] = {}
        for path, content in files:
            self._hold(path, content)

    def _hold(self, path: str, content: str) -> None:
        if content not in self._held:
            with suppress(OSError):
                self._held[content] = open_file(self._root, path)

    def follow(self, changes: list[FileChange]) -> None:
        """Saves the files that the run has deleted or replaced, and holds the user's new ones."""
        present = {change.new.content for change in changes if change.new}
        for change in changes:
            content = change.old.content if change.old else ""
            if content in self._held and content not in present:
                with open(self._held.pop(content), "rb") as file, suppress(OSError):
                    if change.by != "outside":
                        self._copy(file, content)
            if change.by == "outside" and change.new and change.new.size > FILE_LIMIT:
                self._hold(change.path, change.new.content)

    def _copy(self, file: BinaryIO, content: str) -> None:
        """Stores a file, if it is still the one with that content id and the disk has room."""
        found = os.fstat(file.fileno())
        if unread_id(found) != content or not stat.S_ISREG(found.st_mode):
            return
        if found.st_size <= shutil.disk_usage(paths.make_private(self._store.large)).free:
            with paths.writing_private(self._store.large_file(content)) as copy:
                shutil.copyfileobj(file, copy, _COPY_SIZE)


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
    with paths.replacing(store.large_file(state.content)) as draft:
        try:
            os.link(name, draft, src_dir_fd=folder, follow_symlinks=False)
        except OSError:
            with open_as_owner(folder, name) as source, open(draft, "xb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())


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
        with open(fd, "wb") as copy, open_as_owner(None, place) as source:
            shutil.copyfileobj(source, copy)
    time = unread_stat(state)[2]
    os.utime(name, ns=(time, time), dir_fd=folder, follow_symlinks=False)


def release(store: Store, state: FileState) -> None:
    """Drops the store's link to a file that is back in the workspace."""
    with suppress(FileNotFoundError):
        if (place := store.large_file(state.content)).lstat().st_nlink > 1:
            place.unlink()
