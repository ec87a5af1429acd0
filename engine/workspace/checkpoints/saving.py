"""Copies the workspace's files into the store."""

import ctypes
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from ...util import paths
from ..folders import READING, open_file, open_folder
from .changes import UNREAD, FileChange
from .snapshot import Difference, is_unread
from .store import BATCH, FILE_LIMIT, Store, unread_id

_COPY_SIZE = 1 << 20
# Reading, hashing and writing release Python's lock. A batch stays in the processor's cache.
_THREADS, _BATCH_BYTES = 4, 1 << 20
_START_WRITING = 3  # SYNC_FILE_RANGE_WAIT_BEFORE and _WRITE

libc = cache(lambda: ctypes.CDLL(None))


def to_read(differences: Iterable[Difference]) -> list[Difference]:
    """Returns those whose new state is a file that is small enough to be stored."""
    return [each for each in differences if is_unread(each.new) and size_of(each) <= FILE_LIMIT]


def size_of(difference: Difference) -> int:
    return difference.new[2] if difference.new else 0


def save_files(
    root: Path, files: list[Difference], store: Store, *, flush: bool = False
) -> dict[str, Difference]:
    """Stores files, and returns by path those that it could read, with their content ids.

    With `flush`, Linux starts to write their dirty pages, so that it counts the next write to one.
    Raises OSError only if the store cannot be written.
    """
    save = partial(_save_batch, str(root), store, flush)
    if len(batches := [*_batches(files)]) < 2:
        return {each.path: each for batch in map(save, batches) for each in batch}
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as threads:
        return {each.path: each for batch in threads.map(save, batches) for each in batch}


def _batches(files: list[Difference]) -> Iterator[list[Difference]]:
    start = size = 0
    for end, each in enumerate(files, 1):
        size += size_of(each)
        if size >= _BATCH_BYTES or end - start == BATCH or end == len(files):
            yield files[start:end]
            start, size = end, 0


def _save_batch(root: str, store: Store, flush: bool, files: list[Difference]) -> list[Difference]:
    read: list[tuple[Difference, bytes]] = []
    for folder, group in groupby(files, lambda each: each.path.rpartition("/")[0]):
        try:
            fd = open_folder(f"{root}/{folder}", start=root)
        except OSError:
            continue
        for each in group:
            data = _read(each.path.rpartition("/")[2], fd, size_of(each), flush)
            read += [] if data is None else [(each, data)]
        os.close(fd)
    ids = store.add_all([data for _, data in read])
    return [
        Difference(path, old, new and (new[0], content, len(data), new[3], new[4]), found)
        for ((path, old, new, found), data), content in zip(read, ids, strict=True)
    ]


def _read(name: str, folder: int, size: int, flush: bool) -> bytes | None:
    try:
        fd = os.open(name, READING, dir_fd=folder)
    except OSError:
        return None
    try:
        if flush:
            libc().sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), _START_WRITING)
        data = os.pread(fd, size, 0)
        while len(data) < size and (more := os.pread(fd, size - len(data), len(data))):
            data += more
        return data
    except OSError:
        return None
    finally:
        os.close(fd)


class LargeFiles:
    """Holds the user's large files open, so that one can still be copied after it is deleted.

    A hard link would do as well, but gzip and xz refuse a file that has one.
    """

    def __init__(self, root: Path, store: Store, files: Iterable[tuple[str, str]]) -> None:
        """Takes the path and the content id of each."""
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
                    found = os.fstat(file.fileno())
                    if change.by != "outside" and unread_id(found) == content:
                        self._copy(file.fileno(), found, content)
            if change.by == "outside" and change.new and change.new.size > FILE_LIMIT:
                self._hold(change.path, change.new.content)

    def _copy(self, fd: int, found: os.stat_result, content: str) -> None:
        assert content.startswith(UNREAD)
        folder = paths.make_private(self._store.large)
        if not stat.S_ISREG(found.st_mode) or found.st_size > shutil.disk_usage(folder).free:
            return
        draft = folder / f".{content}.{os.getpid()}"
        try:
            with open(fd, "rb", closefd=False) as source, draft.open("wb") as copy:
                shutil.copyfileobj(source, copy, _COPY_SIZE)
            draft.rename(self._store.large_file(content))
        finally:
            draft.unlink(missing_ok=True)
