"""Makes it cheap to use the pipes by which a container's runtime carries a stream.

A runtime copies in pieces of 4 KB. To wake for each costs more than all the copying, so a reader
that has caught up, and knows that much more is on its way, pauses while the pipe fills. A writer
that has filled it pauses while it empties.
"""

import fcntl
import os
import time
from contextlib import suppress

# Holds all that comes during a pause. More would use up a rootless engine's quota of pipe memory.
PIPE_SIZE = 1 << 18
_BULK_BYTES, _PAUSE_SECONDS = 1 << 15, 0.0003


def prepare(fd: int) -> None:
    """Makes a pipe non-blocking, and enlarges it if it can."""
    os.set_blocking(fd, False)
    with suppress(OSError):  # It may be a socket, or the quota may be spent.
        fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_SIZE)


def pause_if_behind(moved: int, expected: int, seconds: float = _PAUSE_SECONDS) -> None:
    """Pauses if the last read or write moved few bytes, and many more are known to follow."""
    if moved < PIPE_SIZE // 2 and expected >= _BULK_BYTES:
        time.sleep(seconds)
