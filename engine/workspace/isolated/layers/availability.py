"""Tells whether a new copy should have layers, and remembers a back end that cannot mount any."""

import os
import re
import sys
import time

from ....util import paths
from .store import refusal_file

# Before this, inotify on the upper folder does not tell of a write through the overlay.
OLDEST_KERNEL = 6, 5
# Seconds after which a back end is tried again.
_REMEMBERED = 7 * 86400


def is_available(backend: str) -> bool:
    """Returns whether the back end can be expected to mount an overlay. "" is none."""
    if not backend:
        return False
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    is_refused = time.time() - paths.modified(refusal_file(backend)) < _REMEMBERED
    return sys.platform == "linux" and kernel >= OLDEST_KERNEL and not is_refused


def note_refusal(backend: str) -> None:
    """Has the back end's next runs start from plain copies, which a spare can hold ready."""
    paths.write_private(refusal_file(backend), b"")
