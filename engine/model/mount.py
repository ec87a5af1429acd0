"""A file or folder of the host, as a sandbox is shown it."""

from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    source: Path
    """Absolute, with every link resolved."""
    target: Path
    read_only: bool
