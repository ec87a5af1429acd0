"""Reads a growing file in whole lines, outward from a starting point in both directions."""

import os
from pathlib import Path

# Parsing this much JSON takes about two milliseconds, so a key press never waits for long.
CHUNK = 1 << 17


class Chunks:
    """Reads whole lines. A last one without its newline is being written, and is left for later."""

    def __init__(self, path: Path, *, from_end: bool = False) -> None:
        self._file = path.open("rb")
        size = os.fstat(self._file.fileno()).st_size
        self._low = self._high = self._line_start(size) if from_end else 0

    def older(self) -> tuple[int, bytes]:
        """Returns the offset and bytes of the lines before those read; no bytes at the start."""
        end, self._low = self._low, self._line_start(max(0, self._low - CHUNK))
        return self._low, os.pread(self._file.fileno(), end - self._low, self._low)

    def newer(self) -> tuple[int, bytes]:
        """Returns the offset and bytes of the lines after those read; no bytes at the end."""
        start = self._file.seek(self._high)
        data = self._file.read(CHUNK) + self._file.readline()
        data = data[: data.rfind(b"\n") + 1]
        self._high += len(data)
        return start, data

    def lines(self, first: int, last: int) -> bytes:
        """Returns the lines from the one at offset `first` through the one at offset `last`."""
        self._file.seek(first)
        return self._file.read(last - first) + self._file.readline()

    def close(self) -> None:
        self._file.close()

    def _line_start(self, position: int) -> int:
        while position:
            start = max(0, position - CHUNK)
            found = os.pread(self._file.fileno(), position - start, start).rfind(b"\n")
            if found >= 0:
                return start + found + 1
            position = start
        return 0
