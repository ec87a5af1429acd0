"""Reads a growing JSONL file in blocks of whole lines, forwards or backwards.

A last line without its line end is still being written, or was torn by a crash. It is not read.
"""

import os
import sys
from pathlib import Path

# Parsing this much JSON takes about two milliseconds, so a key press never waits for long.
BLOCK_SIZE = 128 * 1024


class LineFile:
    """Reads outward from the file's start or end. `low` and `high` bound what has been read."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self._file = path.open("rb")
        self.low = self.high = 0
        if from_end:
            self.low = self.size()
            start, block = self.older()
            self.low = self.high = start + len(block)

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def older(self, start: int = 0) -> tuple[int, bytes]:
        """Returns the offset and bytes of the lines before `low`; none before offset `start`."""
        size = BLOCK_SIZE
        while True:
            at = max(start, self.low - size)
            block = os.pread(self._file.fileno(), self.low - at, at)
            first = 0 if at == start else block.find(b"\n", 0, -1) + 1
            if first or at == start:
                self.low = at + first
                return self.low, block[first : block.rfind(b"\n") + 1]
            size *= 2

    def newer(self, end: int = sys.maxsize) -> tuple[int, bytes]:
        """Returns the offset and bytes of the lines from `high` on; none past offset `end`."""
        at = self._file.seek(self.high)
        room = max(0, end - at)
        block = self._file.read(min(BLOCK_SIZE, room))
        block += self._file.readline(room - len(block))
        block = block[: block.rfind(b"\n") + 1]
        self.high += len(block)
        return at, block

    def lines(self, first: int, last: int) -> bytes:
        """Returns the bytes from offset `first` to the end of the line that holds offset `last`."""
        self._file.seek(first)
        return self._file.read(last - first) + self._file.readline()

    def close(self) -> None:
        self._file.close()


def written_at(line: bytes) -> bytes:
    """Returns the timestamp with which a console line or an event opens, without parsing it."""
    start = line.find(b'":"') + 3
    return line[start : line.find(b'"', start)]
