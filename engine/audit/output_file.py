"""Opens the file that the user names for an export, unless that would do harm."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from ..record.chain.format import FILES
from ..record.schema import DATABASE
from ..util import paths
from ..util.errors import CrenelError


def open_output(target: Path) -> AbstractContextManager[BinaryIO]:
    """Opens a file that appears whole and private as the block ends, or if it raises not at all.

    A link at `target` is replaced, never followed: a sandbox may have put it there.
    """
    check_output(target)
    return paths.writing_private(target)


def check_output(target: Path) -> None:
    """Raises CrenelError if an export can never be written to `target`."""
    if not target.parent.is_dir():
        raise CrenelError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise CrenelError(f"cannot write {target}: it is not an ordinary file. Name a new one")
    if (target.parent / DATABASE).exists() and target.name in (*FILES, DATABASE):
        raise CrenelError(f"cannot write {target}: it is part of a run's record. Name another file")
