"""Describes a file or folder of the host that is mounted in a sandbox."""

from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    source: Path
    """Absolute, with every link resolved."""
    target: Path
    read_only: bool
