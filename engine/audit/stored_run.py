"""Opens a run's database together with the files whose bytes its entries cover."""

import os
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..record.chain import format
from ..record.chain.format import ChainEntry
from .database import Database, open_database
from .report import DamagedRecord


class StoredRun:
    """Gives access to a run's database and to the files that its entries cover."""

    def __init__(self, folder: Path, database: Database, cleanup: ExitStack) -> None:
        self.folder = folder
        self.database = database
        self._cleanup = cleanup
        self._descriptors: dict[str, int] = {}

    def read(self, entry: ChainEntry) -> bytes:
        """Returns the bytes that `entry` covers, or fewer if the file is too short."""
        if not format.is_readable(entry):
            raise DamagedRecord("chain", f"entry {entry.seq} covers no possible range", entry.seq)
        if entry.file == format.BINDING:
            return self.database.header.binding.encode()
        return os.pread(self._descriptor(entry.file), entry.size, entry.start)

    def size(self, file: str) -> int:
        return os.fstat(self._descriptor(file)).st_size

    def _descriptor(self, file: str) -> int:
        if file not in self._descriptors:
            path = self.folder / file
            if not path.is_file():
                raise DamagedRecord("files", f"{file} is missing", file=file)
            self._descriptors[file] = self._cleanup.enter_context(path.open("rb", 0)).fileno()
        return self._descriptors[file]


@contextmanager
def open_run(folder: Path) -> Generator[StoredRun]:
    with open_database(folder) as database, ExitStack() as cleanup:
        yield StoredRun(folder, database, cleanup)
