"""Writes a run's hash chain and its signatures to `logs.db`."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ...util.clock import timestamp
from ...util.text import escape_controls
from ..schema import DATABASE, METADATA
from . import format
from .format import Attestation, ChainEntry
from .fsync import DiskSync

# Enough for a row of a table; the covered lines hold the rest.
SUMMARY_LIMIT = 300
# How long the end of a run waits for a viewer to finish reading one page.
READER_WAIT_SECONDS = 0.5
# Heavy output is synced in steps of this many bytes, so that the seal has little to wait for.
SYNC_STEP = 8 << 20

type Scheduler = Callable[[Callable[[], None]], object]
"""Schedules a step on the writer's thread. Any thread may call it."""


class ChainWriter:
    """Builds, stores and signs the chain. I/O failures raise OSError or sqlite3.Error.

    A signature is stored only once the bytes that it covers are on the disk. So a power cut
    can lose what is unsigned, and never leaves a signature over bytes that are gone.
    """

    def __init__(
        self, folder: Path, run_id: str, key: Ed25519PrivateKey, binding: dict[str, Any]
    ) -> None:
        self._path = folder / DATABASE
        self._run_id = run_id
        self._key = key
        self._salt = os.urandom(16).hex()
        public_key = key.public_key().public_bytes_raw().hex()
        self._head = format.origin(run_id, public_key, format.VERSION)
        self._seq = 0
        self._ends: dict[str, tuple[int, int]] = {}
        self._unhashed: list[tuple[str, str, str, str, bytes, str]] = []
        self._pending: list[ChainEntry] = []
        self._signed = Attestation(0, "", 0, "", "")
        # The first commit starts a sync: the files exist by then, so their names go with it.
        self._unsynced = SYNC_STEP
        self._closed = False
        bound = orjson.dumps(binding)
        self._disk = DiskSync(folder)
        self._database = _create(self._path)
        header = format.ChainHeader(run_id, public_key, self._salt, bound.decode())
        self._database.execute("INSERT INTO run VALUES (?, ?, ?, ?)", header)
        self.cover("run", "record opened", format.BINDING, bound)
        self._link()
        self._sign(format.CHECKPOINT, self._seq, self._head)
        # From here on, SQLite syncs around each folding of its log, as it must to stay whole.
        self._database.execute("PRAGMA synchronous = NORMAL")

    def cover(
        self, type: str, summary: str, file: str, data: bytes, host: str | None = None
    ) -> None:
        """Adds an entry for the next `data` of `file`. It stays in memory until `commit`."""
        self._unhashed.append((timestamp(), type, summary, file, data, host or ""))

    def commit(self) -> None:
        """Stores the entries. The bytes that they cover must be in their files by now."""
        self._link()
        if self._pending:
            self._store(None)
        if self._unsynced >= SYNC_STEP:
            self._unsynced = 0
            self._disk.sync()

    def checkpoint(self, schedule: Scheduler | None = None) -> None:
        """Commits, and signs anything new. With `schedule`, it does not wait for the disk."""
        self.commit()
        seq, head = self._seq, self._head
        if seq <= self._signed.seq:
            return
        synced = self._disk.sync()

        def sign() -> None:
            synced.result()
            if seq > self._signed.seq:
                self._sign(format.CHECKPOINT, seq, head)

        if schedule:
            synced.add_done_callback(lambda _: schedule(sign))
        else:
            sign()

    def seal(self, metadata: bytes) -> None:
        """Covers the final `metadata.json`, which must be in place, then signs and closes."""
        self._disk.sync().result()
        self.cover("run", "record sealed", METADATA, metadata)
        self._link()
        self._sign(format.SEAL, self._seq, self._head)
        self.close()

    def close(self) -> None:
        """Drops what was not committed, and folds the write-ahead log into the database."""
        if not self._closed:
            self._closed = True
            with closing(self._disk), closing(self._database), suppress(sqlite3.Error, OSError):
                self._fold_log()

    def _link(self) -> None:
        """Hashes what has been covered. In one batch, each entry takes about half as long."""
        for time, type, summary, file, data, host in self._unhashed:
            start, line = self._ends.get(file, (0, 1))
            size, lines = len(data), data.count(b"\n")
            summary = escape_controls(summary[:SUMMARY_LIMIT])
            digest = format.digest(format.salt_for(file, self._salt), data)
            about = (self._seq + 1, time, type, escape_controls(host[:SUMMARY_LIMIT]), summary)
            fields = (*about, file, start, size, line, lines, digest)
            summary_digest = format.digest(self._salt, summary.encode())
            self._head = format.entry_hash(self._head, ChainEntry(*fields, ""), summary_digest)
            self._pending.append(ChainEntry(*fields, self._head))
            self._ends[file] = (start + size, line + lines)
            self._seq += 1
            self._unsynced += size
        self._unhashed.clear()

    def _sign(self, kind: str, seq: int, head: str) -> None:
        unsigned = Attestation(self._signed.number + 1, kind, seq, timestamp(), "")
        statement = format.statement(self._run_id, unsigned, head, self._signed.signature)
        attestation = unsigned._replace(signature=self._key.sign(statement).hex())
        self._store(attestation)
        self._signed = attestation

    def _store(self, attestation: Attestation | None) -> None:
        """Stores entries, but none past an attestation: their bytes may not be written yet."""
        entries = [each for each in self._pending if not attestation or each.seq <= attestation.seq]
        with self._database as database:
            database.executemany(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", entries
            )
            if attestation:
                database.execute("INSERT INTO attestations VALUES (?, ?, ?, ?, ?)", attestation)
        del self._pending[: len(entries)]

    def _fold_log(self) -> None:
        """Merges and removes SQLite's log. A reader stuck in a query keeps it, still valid."""
        busy, _, _ = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            return
        self._database.executescript("PRAGMA busy_timeout = 0; PRAGMA synchronous = OFF")
        try:
            self._database.execute("PRAGMA journal_mode = MEMORY")
        except sqlite3.OperationalError:
            # An idle reader stops SQLite from removing the log, empty and final though it is.
            for suffix in ("-wal", "-shm"):
                os.unlink(f"{self._path}{suffix}")


def _create(path: Path) -> sqlite3.Connection:
    """Creates the tables, in a transaction that is left open for the first entry."""
    database = sqlite3.connect(path, timeout=READER_WAIT_SECONDS)
    # Passing through MEMORY spares a journal file. WAL keeps readers from blocking the writer.
    database.executescript(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL;"
        f"BEGIN; PRAGMA user_version = {format.VERSION}; {';'.join(format.TABLES)}"
    )
    return database
