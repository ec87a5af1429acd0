"""Takes a record to the disk, off the thread that writes it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ...util.paths import flush_drive
from ..schema import DATABASE
from .format import FILES

LOG = f"{DATABASE}-wal"


class DiskSync:
    """Make it before SQLite opens the database, and close it after.

    Closing any descriptor of a file drops the process's POSIX locks on it, SQLite's included.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database = os.open(folder / DATABASE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._worker = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._failure: OSError | None = None

    def sync(self) -> Future[None]:
        """Done when all that was written before the call is on the disk. At most one waits."""
        if self._last is None or self._last.running() or self._last.done():
            self._last = self._worker.submit(self._sync)
        return self._last

    def close(self) -> None:
        self._worker.shutdown()
        os.close(self._database)

    def _sync(self) -> None:
        """The kernel reports lost bytes once, so a later success must not hide that."""
        if not self._failure:
            try:
                sync_files(self._folder, [self._database])
            except OSError as error:
                self._failure = error
        if self._failure:
            raise self._failure


def sync_files(folder: Path, descriptors: Iterable[int] = ()) -> None:
    """The covered files, SQLite's log and their names: together, to share a journal commit."""
    paths = [folder, *(folder / name for name in (*FILES, LOG))]
    with ThreadPoolExecutor(len(paths) + 1) as pool:
        jobs = [pool.submit(_sync_path, path, os.fsync) for path in paths]
        jobs += [pool.submit(os.fsync, descriptor) for descriptor in descriptors]
    for job in jobs:
        job.result()
    _sync_path(folder, flush_drive)  # One flush takes along all that the drive was given.


def _sync_path(path: Path, sync: Callable[[int], None]) -> None:
    with suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
