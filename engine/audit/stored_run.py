"""Reads a run's `logs.db` and the files that its entries cover.

They may be live, left by a crash, on a read-only disk, or forged.
"""

import os
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from ..record.chain import format
from ..record.chain.format import Attestation, ChainEntry, ChainHeader
from ..record.runs import is_alive
from ..record.schema import DATABASE, METADATA
from ..util.errors import CrenelError
from .report import DamagedRecord

# Rows per query. Each query is a read transaction of its own, so none holds the writer up.
BATCH = 500
# The first query asks for fewer, since many readers want only a row or two.
_FIRST_BATCH = 20
# Many times the longest row of a chain; bounds the memory that a forged batch can take.
ROW_LIMIT = 32 * 1024
# SQLite keeps all but its first page in its log, until it first folds that in.
_PAGE = 4096
FIRST, LAST = -(2**63), 2**63 - 1

_ROW_NAMES: dict[type, str] = {
    ChainHeader: "header",
    ChainEntry: "entry",
    Attestation: "attestation",
}
# These say that the file cannot be read here and now, not that it is wrong.
_UNREADABLE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_NOMEM", "SQLITE_PROTOCOL")


class StoredRun:
    """Reads the rows that were there when it was opened. The tables only ever grow."""

    def __init__(self, folder: Path, connection: sqlite3.Connection, running: bool) -> None:
        self.folder = folder
        self.running = running
        self._connection = connection
        self._descriptors: dict[str, int] = {}
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        self.version = check_version(version, DATABASE)
        self._check_schema()
        rows = connection.execute("SELECT * FROM run LIMIT 2").fetchall()
        if len(rows) != 1:
            raise DamagedRecord("chain", f"{DATABASE} does not name exactly one run")
        self.header = typed(ChainHeader, rows[0])
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, ROW_LIMIT)
        self.last_seq, self._last_number = connection.execute(
            "SELECT ifnull((SELECT max(seq) FROM entries), 0),"
            " ifnull((SELECT max(number) FROM attestations), 0)"
        ).fetchone()

    def entries(
        self,
        first: int = FIRST,
        last: int = LAST,
        *,
        backwards: bool = False,
        where: str = "1",
        values: Sequence[object] = (),
    ) -> Iterator[ChainEntry]:
        """Yields entries. `where` is the caller's own SQL, with a `?` for each of `values`."""
        order = "DESC" if backwards else "ASC"
        query = f"SELECT * FROM entries WHERE {where} AND seq BETWEEN ? AND ? ORDER BY seq {order}"
        rows = self._rows(query, values, first, min(last, self.last_seq), backwards)
        return map(partial(typed, ChainEntry), rows)

    def attestations(self, first: int = FIRST, min_seq: int | None = None) -> Iterator[Attestation]:
        query = (
            "SELECT * FROM attestations WHERE (?1 IS NULL OR seq >= ?1)"
            " AND number BETWEEN ? AND ? ORDER BY number"
        )
        for row in self._rows(query, [min_seq], first, self._last_number, False):
            yield typed(Attestation, row)

    def hash_of(self, seq: int) -> str:
        """Returns the hash that the entry after `seq` links to; empty if `seq` is no entry."""
        if seq == 0:
            return format.origin(self.header.id, self.header.public_key, self.version)
        return next((entry.hash for entry in self.entries(seq, seq)), "")

    def read(self, entry: ChainEntry) -> bytes:
        """Returns the bytes that `entry` covers, or fewer if the file is too short."""
        if not format.is_readable(entry, self.version):
            raise DamagedRecord("chain", f"entry {entry.seq} covers no possible range", entry.seq)
        if entry.file == format.BINDING:
            return self.header.binding.encode()
        return os.pread(self._descriptor(entry.file), entry.size, entry.start)

    def size(self, file: str) -> int:
        return os.fstat(self._descriptor(file)).st_size

    def check_pages(self) -> None:
        """Checks the B-trees: a forged one could show a scan and a look-up different rows."""
        (result,) = self._connection.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise DamagedRecord("chain", f"{DATABASE} is corrupt: {result.splitlines()[-1]}")

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _descriptor(self, file: str) -> int:
        if file not in self._descriptors:
            path = self.folder / file
            if not path.is_file():
                raise DamagedRecord("files", f"{file} is missing", file=file)
            self._descriptors[file] = os.open(path, os.O_RDONLY)
        return self._descriptors[file]

    def _rows(
        self, query: str, values: Sequence[object], first: int, last: int, backwards: bool
    ) -> Iterator[tuple[Any, ...]]:
        size = min(_FIRST_BATCH, BATCH)
        while first <= last:
            cursor = self._connection.execute(f"{query} LIMIT {size}", [*values, first, last])
            rows = cursor.fetchall()
            yield from rows
            if len(rows) < size:
                return
            key = rows[-1][0]
            if not first <= key <= last:
                raise DamagedRecord("chain", f"{DATABASE} is corrupt: its rows are out of order")
            first, last = (first, key - 1) if backwards else (key + 1, last)
            size = BATCH

    def _check_schema(self) -> None:
        schema = self._connection.execute("SELECT sql FROM sqlite_master LIMIT 9").fetchall()
        if schema != [(table,) for table in format.TABLES]:
            raise DamagedRecord(
                "chain", f"the tables of {DATABASE} are not those that Crenel writes"
            )


@contextmanager
def open_run(folder: Path) -> Generator[StoredRun]:
    """Opens a record. What SQLite finds wrong raises DamagedRecord, also inside the block."""
    running = is_alive(folder)
    path = folder.absolute() / DATABASE
    try:
        young = not running and _is_young(path)
        if young and not (path.is_file() and any(path.read_bytes())):
            raise _never_stored(folder)
        with closing(_connect(path, running)) as connection:
            if young and not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise _never_stored(folder)
            with closing(StoredRun(folder, connection, running)) as run:
                yield run
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(_UNREADABLE):
            raise CrenelError(f"cannot read {folder / DATABASE}: {error}") from error
        raise DamagedRecord("chain", f"{DATABASE} is corrupt: {str(error)[:200]}") from error


def _is_young(path: Path) -> bool:
    """Returns whether the files look as they do before the first transaction reaches the disk."""
    unfinished = Path(f"{path}-wal").exists() or not path.with_name(METADATA).exists()
    return unfinished and (not path.exists() or path.stat().st_size <= _PAGE)


def _never_stored(folder: Path) -> CrenelError:
    return CrenelError(
        f"{folder / DATABASE} holds nothing, so nothing of this run can be verified. "
        "The machine stopped just as the run began, or the record was emptied"
    )


def _connect(path: Path, running: bool) -> sqlite3.Connection:
    """Connects read-only. Of a run that has ended, no file is made, changed or removed."""
    log = Path(f"{path}-wal")
    if not path.is_file():
        raise DamagedRecord("chain", f"{DATABASE} is missing", file=DATABASE)
    if Path(f"{path}-journal").exists():
        raise DamagedRecord("chain", f"another program has left a journal beside {DATABASE}")
    if running:
        options = ""
    elif log.is_file() and log.stat().st_size:
        # Without locks and in exclusive mode, SQLite indexes the log in memory, not in a file.
        options = "&vfs=unix-none"
    else:
        options = "&immutable=1"
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro{options}", uri=True)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, format.SIZE_LIMIT)
    if not running:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def check_version(version: object, name: str) -> int:
    """Returns the format that `name` says it has, if this Crenel reads that format."""
    if type(version) is not int or version < 1:
        raise DamagedRecord("chain", f"{name} has no format version")
    if version > format.VERSION:
        raise CrenelError(
            f"{name} says it has format {version}, and this Crenel reads up to {format.VERSION}. "
            "Upgrade Crenel to check it"
        )
    return version


def typed[Row: NamedTuple](kind: type[Row], values: Sequence[Any]) -> Row:
    """Builds a row with exact types. SQLite and JSON allow any, and 1 is not "1", 1.0 or true."""
    if tuple(map(type, values)) != _shape(kind):
        seq = values[0] if kind is ChainEntry and type(values[0]) is int else 0
        name = f"{_ROW_NAMES[kind]} {str(values[0])[:40]}"
        raise DamagedRecord(
            "chain", f"{name} holds a value of the wrong type", seq if 0 < seq <= LAST else None
        )
    return kind._make(values)


@cache
def _shape(kind: type) -> tuple[type, ...]:
    return tuple(get_type_hints(kind).values())
