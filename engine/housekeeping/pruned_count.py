"""Counts the runs that were pruned in the background, until a run's summary tells of them."""

import os
from contextlib import suppress
from pathlib import Path

from ..util import paths


def _tally() -> Path:
    """Returns the file that holds a byte for each run, so that several processes can add to it."""
    return paths.state_dir() / "pruned.tally"


def add(count: int) -> None:
    if count:
        with _tally().open("ab") as file:
            file.write(b"." * count)


def take() -> int:
    """Returns the count and resets it. Of several callers at once, only one gets it."""
    with suppress(OSError):
        mine = _tally().rename(_tally().with_suffix(f".{os.getpid()}"))
        count = mine.stat().st_size
        mine.unlink()
        return count
    return 0
