"""Flushes a record to the disk on a background thread, so that its writer does not wait."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ...util.paths import flush_drive, sync_path
from ..schema import DATABASE
from .format import FILES

LOG = f"{DATABASE}-wal"


class DiskSync:
    """Runs `fsync` on a record. Create it before SQLite opens the database; close it after.

    Closing any descriptor of a file drops the process's POSIX locks on it, SQLite's included.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = os.open(folder / DATABASE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._worker = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._failure: OSError | None = None

    def sync(self) -> Future[None]:
        """Returns a future, done when all earlier writes are on disk. At most one queues."""
        if self._last is None or self._last.running() or self._last.done():
            self._last = self._worker.submit(self._sync)
        return self._last

    def close(self) -> None:
        self._worker.shutdown()
        os.close(self._database)

    def _sync(self) -> None:
        """Syncs, or raises an earlier failure again: the kernel reports lost bytes once."""
        if not self._failure:
            try:
                sync_files(self._folder, [self._database])
            except OSError as error:
                self._failure = error
        if self._failure:
            raise self._failure


def sync_files(folder: Path, descriptors: Iterable[int] = ()) -> None:
    """Syncs the covered files, SQLite's log and their folder at once, in one journal commit."""
    paths = [folder, *(folder / name for name in (*FILES, LOG))]
    with ThreadPoolExecutor(len(paths) + 1) as pool:
        jobs = [pool.submit(_sync_if_present, path, os.fsync) for path in paths]
        jobs += [pool.submit(os.fsync, descriptor) for descriptor in descriptors]
    for job in jobs:
        job.result()
    _sync_if_present(folder, flush_drive)  # One flush takes along all that the drive was given.


def _sync_if_present(path: Path, sync: Callable[[int], None]) -> None:
    with suppress(FileNotFoundError):
        sync_path(path, sync)
