"""Makes it cheap to read the pipes by which a container's runtime carries a stream.

A runtime copies in pieces of 4 KB. To wake for each costs more than all the copying, so a reader
that has caught up, and knows that much more is on its way, pauses while the pipe fills.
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


def pause_if_behind(last_read: int, expected: int) -> None:
    """Pauses if the last read brought few bytes, and many more are known to be coming."""
    if last_read < PIPE_SIZE // 2 and expected >= _BULK_BYTES:
        time.sleep(_PAUSE_SECONDS)
