"""Reads the files that configure a run. A sandbox may have written some of them."""

import os
import stat
from pathlib import Path

from .errors import CrenelError, error_context

# Room for some twenty thousand rules.
SIZE_LIMIT = 1024 * 1024


def read_bytes(path: Path, limit: int = SIZE_LIMIT) -> bytes:
    """Reads a regular file of at most `limit` bytes. It never waits on a pipe."""
    with (
        error_context(f"cannot read {path}", OSError),
        open(path, "rb", opener=lambda name, mode: os.open(name, mode | os.O_NONBLOCK)) as file,
    ):
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise CrenelError(f"{path} is not a regular file")
        content = file.read(limit + 1)
    if len(content) > limit:
        raise CrenelError(f"{path} is larger than the limit of {limit // 1024} KB")
    return content


def as_text(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise CrenelError(f"{name}:{line}: this is not UTF-8. Save the file as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    return as_text(read_bytes(path), str(path)).splitlines()
