"""Reads and sets the extended attributes that an overlay keeps on its upper folders."""

import os
import sys
from contextlib import suppress
from pathlib import Path


def is_opaque(folder: int) -> bool:
    """Returns whether a folder hides those of the layers, as one that was made anew does."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False


def mark_as_merged(folder: Path | int) -> None:
    """Marks a folder as the overlay would when it is first read, which would look like a change."""
    if sys.platform == "linux":
        os.setxattr(folder, "user.overlay.origin", b"")


def are_kept(folder: Path) -> bool:
    """Returns whether a folder's disk keeps them. Without, an overlay mounts, and fails later."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setxattr(folder, "user.crenel", b"")
            os.removexattr(folder, "user.crenel")
            return True
    return False
