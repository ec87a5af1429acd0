"""Stores the contents of files, each once for all runs.

Contents are appended to pack files, since making a file for each would take most of a first
checkpoint's time. An SQLite table says where each one is. A file that is too large to read ahead
of time is kept, once it is needed, as a file of its own.
"""

import errno
import hashlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ...util import paths
from ...util.errors import CrenelError, error_context
from .changes import UNREAD

# Removing one content rewrites its pack, so packs stay small.
PACK_SIZE = 16 << 20
# A file over this size is not read at each checkpoint.
FILE_LIMIT = 50_000_000
# Contents in one write. It is within every system's IOV_MAX.
BATCH = 256
# Seconds that a writer waits for another one's transaction.
_BUSY_TIMEOUT = 60

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS contents (id BLOB PRIMARY KEY, pack TEXT, start INT, size INT)
    WITHOUT ROWID;
"""

type _Place = tuple[str, int, int]


class Store:
    """Adds and reads contents by id. Several processes and threads may use it at once.

    It closes when nothing refers to it any more. A process that goes on to fork calls `close`.
    """

    def __init__(self) -> None:
        self.folder = paths.make_private(paths.checkpoints_dir())
        self.packs = paths.make_private(self.folder / "packs")
        self.large = self.folder / "large"
        self._mutex = threading.RLock()
        self._pending: dict[bytes, _Place] = {}
        self._pack, self._pack_end = "", 0
        self._unsynced: set[Path] = set()
        self._explained = partial(
            error_context, f"cannot use {self.folder}/index.db", sqlite3.Error
        )
        with paths.locked(self.folder / "setup.lock"), self._explained():
            (index := self.folder / "index.db").touch(0o600)
            self.index = sqlite3.connect(index, timeout=_BUSY_TIMEOUT, check_same_thread=False)
            self.close = weakref.finalize(self, self.index.close)
            self.index.executescript(_SCHEMA)

    def has(self, content: str) -> bool:
        if content.startswith(UNREAD):
            return self.large_file(content).exists()
        return self._find(bytes.fromhex(content)) is not None

    def read(self, content: str) -> bytes:
        """Returns a content that has a SHA-256 for its id. Raises CrenelError if it is lost."""
        key = bytes.fromhex(content)
        for _ in range(2):  # A collection may move it between the look-up and the read.
            if place := self._find(key):
                with suppress(FileNotFoundError):
                    if hashlib.sha256(data := self.read_at(*place)).digest() == key:
                        return data
        raise CrenelError(f"a saved file is missing or damaged in {self.folder}")

    def read_at(self, pack: str, start: int, size: int) -> bytes:
        with paths.closing_fd(os.open(f"{self.packs}/{pack}", os.O_RDONLY)) as fd:
            return os.pread(fd, size, start)

    def large_file(self, content: str) -> Path:
        """Returns the place for a content whose id starts with `UNREAD`."""
        return self.large / content

    @contextmanager
    def writing(self, *, exclusive: bool = False) -> Generator[None]:
        """Allows `add`, and keeps collections away until the block has named what it added.

        A collection itself is `exclusive`, which keeps every other writer away.
        """
        with paths.locked(self.folder / "use.lock", shared=not exclusive):
            if not (self.packs / self._pack).exists():  # A collection has rewritten it.
                self.start_pack()
            try:
                with self._explained():
                    yield
                    self.commit()
            finally:
                self._pending.clear()

    def add(self, data: bytes) -> str:
        """Stores a content unless it is there, and returns its id. `commit` makes it last."""
        return self.add_all([data])[0]

    def add_all(self, contents: list[bytes]) -> list[str]:
        """Does as `add` for up to `BATCH` contents, with one query and one write."""
        keys = [hashlib.sha256(data).digest() for data in contents]
        query = f"SELECT id FROM contents WHERE id IN ({','.join('?' * len(keys))})"
        with self._mutex:
            held = {key for (key,) in self.index.execute(query, keys).fetchall()}
        self.append(
            {key: data for key, data in zip(keys, contents, strict=True) if key not in held}
        )
        return [key.hex() for key in keys]

    def append(self, contents: dict[bytes, bytes]) -> None:
        """Writes up to `BATCH` contents, given by their hashes, even if the index has them."""
        with self._mutex:
            if not (new := {k: data for k, data in contents.items() if k not in self._pending}):
                return
            if not self._pack or self._pack_end >= PACK_SIZE:
                self._pack, self._pack_end = os.urandom(8).hex(), 0
            self._unsynced.add(path := self.packs / self._pack)
            start = self._pack_end
            for key, data in new.items():
                self._pending[key] = self._pack, self._pack_end, len(data)
                self._pack_end += len(data)
            size = self._pack_end - start
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as pack:
                if os.pwritev(pack.fileno(), [*new.values()], start) != size:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            with self._mutex:
                self._pending = {k: place for k, place in self._pending.items() if k not in new}
            raise

    def start_pack(self) -> None:
        """Makes the next content go to a new pack."""
        self._pack = ""

    def commit(self) -> None:
        """Enters what was added into the index, where other processes find it."""
        with self._mutex, self._explained(), self.index:
            rows = [(key, *place) for key, place in sorted(self._pending.items())]
            self.index.executemany("INSERT OR REPLACE INTO contents VALUES (?, ?, ?, ?)", rows)
            self._pending.clear()

    def sync(self) -> None:
        """Waits until all that was added is on the disk."""
        with self._mutex:
            packs, self._unsynced = self._unsynced, set()
        for path in (*packs, self.packs, self.folder / "index.db-wal") if packs else ():
            with suppress(FileNotFoundError):
                paths.sync_path(path)

    def size(self) -> int:
        """Returns the bytes in all packs."""
        total = 0
        for file in self.packs.iterdir():
            with suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    def _find(self, key: bytes) -> _Place | None:
        query = "SELECT pack, start, size FROM contents WHERE id = ?"
        with self._mutex:
            return self._pending.get(key) or self.index.execute(query, (key,)).fetchone()
