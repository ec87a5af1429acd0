"""Writes a file for the user that appears whole or not at all, and that only they can read."""

import os
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..record.chain.format import FILES
from ..record.schema import DATABASE
from ..util.errors import CrenelError


@contextmanager
def temporary_beside(target: Path) -> Generator[BinaryIO]:
    """Opens a temporary file beside `target`, and removes it afterwards unless published."""
    if not target.parent.is_dir():
        raise CrenelError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise CrenelError(f"cannot write {target}: it is not an ordinary file. Name a new one")
    if (target.parent / DATABASE).exists() and target.name in (*FILES, DATABASE):
        raise CrenelError(f"cannot write {target}: it is part of a run's record. Name another file")
    temporary = target.with_name(f".crenel-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
    finally:
        temporary.unlink(missing_ok=True)


def publish(temporary: BinaryIO, target: Path) -> None:
    temporary.close()
    os.replace(temporary.name, target)
