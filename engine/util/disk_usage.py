"""Measures and formats the use of disk space."""

import os
from contextlib import suppress
from pathlib import Path

# The unit of `st_blocks`.
_BLOCK = 512


def disk_use(folder: Path) -> int:
    """Returns the bytes that a folder takes on disk.

    Follows no link, counts a file with several names once, and skips what it may not read.
    """
    total, linked = 0, set[int]()
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(OSError):
                found = os.lstat(os.path.join(parent, name))
                total += 0 if found.st_ino in linked else found.st_blocks * _BLOCK
                if found.st_nlink > 1:
                    linked.add(found.st_ino)
    return total


def size(count: float) -> str:
    """Formats a number of bytes as `512 B`, `1.2 GB` or `156 MB`."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.{int(unit != 'B' and count < 9.95)}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
