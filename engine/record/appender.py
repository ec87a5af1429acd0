"""Appends to a run's JSONL files, and has the chain cover every byte that it appends."""

import errno
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .chain.writer import ChainWriter, Scheduler
from .schema import DATABASE, JSONL_FILES
from .text_formats import range_summary

# One chain entry for this many bytes of lines: few entries, and each is still quick to show.
RANGE_SIZE = 64 * 1024
# Past this many waiting bytes, a flush does not wait to be asked for.
FLUSH_SIZE = 1024 * 1024


class _File:
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.committed = 0
        self.waiting = bytearray()
        # The lines past `covered` in `waiting` are an open range, whose entry will be of `type`.
        # They are all of one `zone`.
        self.covered = 0
        self.type = ""
        self.zone: str | None = None
        # This many bytes of `waiting` are in the file already, ahead of their commit.
        self.ahead = 0

    def write(self) -> None:
        written = self.ahead
        while written < len(self.waiting):
            written += os.write(self.descriptor, memoryview(self.waiting)[written:])


class Appender:
    """Buffers and writes lines. A write that fails is taken back, and closes the record."""

    def __init__(
        self, folder: Path, chain: ChainWriter, on_dirty: Callable[[], None], max_mb: float
    ) -> None:
        self.failure: str | None = None
        self._chain = chain
        self._on_dirty = on_dirty
        self._max_mb = max_mb
        self._database = folder / DATABASE
        self._files = {name: _File(folder / name) for name in JSONL_FILES}
        self._stored = self._database.stat().st_size
        """The record's size at the last commit."""
        self._waiting = 0
        self._unsigned = False
        self._open = True

    def add_entry(self, name: str, type: str, line: bytes, summary: str, host: str) -> None:
        """Queues a line that gets a chain entry of its own."""
        if self._open:
            file = self._files[name]
            self._cover_range(file)
            self._chain.cover(type, summary, name, line, host)
            file.waiting += line
            file.covered = len(file.waiting)
            self._grew(len(line))

    def add_lines(self, name: str, type: str, lines: bytes, zone: str | None = None) -> None:
        """Queues whole lines that share chain entries with neighbours of the same type and zone."""
        if self._open and lines:
            file = self._files[name]
            if file.type != type or file.zone != zone:
                self._cover_range(file)
                file.type, file.zone = type, zone
            file.waiting += lines
            self._grew(len(lines))

    def write_ahead(self) -> None:
        """Writes the queued lines, so that they outlive this process. `flush` chains them."""
        self.attempt(self._write_ahead)

    def flush(self) -> None:
        if self._waiting:
            self.attempt(self._write)

    def checkpoint(self, schedule: Scheduler | None = None) -> None:
        self.flush()
        if self._unsigned:
            self._unsigned = False
            guarded: Scheduler | None = schedule and (lambda f: schedule(lambda: self.attempt(f)))
            self.attempt(lambda: self._chain.checkpoint(guarded))

    def seal(self, metadata: bytes) -> None:
        self.attempt(lambda: self._chain.seal(metadata))
        self._close_files()

    def attempt(self, step: Callable[[], None]) -> None:
        """Runs a step that writes, unless one has failed. An I/O error sets `failure`."""
        try:
            if self._open:
                step()
        except (OSError, sqlite3.Error) as error:
            self.failure = getattr(error, "strerror", None) or str(error)
            self._abandon()

    def _grew(self, size: int) -> None:
        self._waiting += size
        if self._waiting >= FLUSH_SIZE:
            self.flush()
        elif self._waiting == size:
            self._on_dirty()

    def _cover_range(self, file: _File) -> None:
        while file.covered < len(file.waiting):
            end = file.waiting.find(b"\n", file.covered + RANGE_SIZE) + 1 or len(file.waiting)
            lines = bytes(memoryview(file.waiting)[file.covered : end])
            self._chain.cover(file.type, range_summary(file.name, lines), file.name, lines)
            file.covered = end

    def _check_room(self) -> None:
        if self._stored + self._waiting > self._max_mb * 1e6:
            reason = f"Record size limit of {self._max_mb} MB reached (logs.max_run_mb)"
            raise OSError(errno.EDQUOT, reason)

    def _write_ahead(self) -> None:
        self._check_room()
        for file in self._files.values():
            if file.ahead < len(file.waiting):
                file.write()
                file.ahead = len(file.waiting)

    def _write(self) -> None:
        self._check_room()
        for file in self._files.values():
            self._cover_range(file)
            file.write()
        self._chain.commit()
        for file in self._files.values():
            file.committed += len(file.waiting)
            file.waiting, file.covered, file.ahead = bytearray(), 0, 0
        lines = sum(file.committed for file in self._files.values())
        self._stored = lines + self._database.stat().st_size
        self._waiting, self._unsigned = 0, True

    def _abandon(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                os.ftruncate(file.descriptor, file.committed + file.ahead)
        with suppress(OSError, sqlite3.Error):
            self._chain.close()
        self._close_files()

    def _close_files(self) -> None:
        self._open = False
        while self._files:
            with suppress(OSError):
                os.close(self._files.popitem()[1].descriptor)
