"""Copies the workspace's files into the store."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path

from ..nofollow import OPEN_READ, open_folder
from .changes import is_unread
from .snapshot import CTIME, INODE, MODE, SIZE, Difference
from .store import BATCH, FILE_LIMIT, Store

# Reading, hashing and writing release Python's lock. A batch stays in the processor's cache.
_THREADS, _BATCH_BYTES = 4, 1 << 20
_START_WRITING = 3  # SYNC_FILE_RANGE_WAIT_BEFORE and _WRITE

libc = cache(lambda: ctypes.CDLL(None))


def to_read(differences: Iterable[Difference]) -> list[Difference]:
    """Returns those whose new state is a file that is small enough to be stored."""
    return [each for each in differences if is_unread(each.new) and size_of(each) <= FILE_LIMIT]


def size_of(difference: Difference) -> int:
    return difference.new[SIZE] if difference.new else 0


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
        Difference(
            path, old, new and (new[MODE], content, len(data), new[INODE], new[CTIME]), found
        )
        for ((path, old, new, found), data), content in zip(read, ids, strict=True)
    ]


def _read(name: str, folder: int, size: int, flush: bool) -> bytes | None:
    try:
        fd = os.open(name, OPEN_READ, dir_fd=folder)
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
