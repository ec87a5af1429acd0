"""Keeps the event loop awake between the messages of a quick exchange, such as a database's.

Waking a sleeping core takes longer than a small query does, and a relay doubles the wake-ups. So
after a message the loop polls for the reply, but only where the last reply came that soon.
"""

import asyncio
import os
import time
from contextlib import suppress

# Seconds for which the loop polls. Against a reply that takes longer, a wake-up counts for little.
WINDOW = 0.0003
# Seconds between looks at the machine's load. Without a spare core, polling only delays the reply.
_LOAD_INTERVAL = 0.002


class BusyPoller:
    """Polls on behalf of all of a proxy's connections."""

    def __init__(self) -> None:
        self._until = self._load_due = 0.0
        self._is_polling = self._has_core = False

    def poll_from(self, now: float) -> None:
        if now >= self._load_due:
            self._load_due, self._has_core = now + _LOAD_INTERVAL, _has_spare_core()
        self._until = now + WINDOW if self._has_core else 0
        if self._has_core and not self._is_polling:
            self._is_polling = True
            asyncio.get_running_loop().call_soon(self._turn)

    def _turn(self) -> None:
        os.sched_yield()  # The process that is to reply may be waiting for this very core.
        self._is_polling = time.monotonic() < self._until
        if self._is_polling:
            asyncio.get_running_loop().call_soon(self._turn)


def _has_spare_core() -> bool:
    """Returns whether each runnable thread has a core, less the sender, which is about to wait.

    Only Linux tells, in proc_loadavg(5).
    """
    with suppress(OSError), open("/proc/loadavg", "rb", buffering=0) as load:
        return int(load.read(128).split()[3].partition(b"/")[0]) - 1 <= (os.cpu_count() or 0)
    return False


class ReplyTimer:
    """Learns how soon each end of one connection replies to the other."""

    def __init__(self, poller: BusyPoller) -> None:
        self._poller = poller
        self._last_at, self._last_from_server = 0.0, False
        self._is_quick_after = {True: False, False: False}

    def forwarded(self, from_server: bool) -> None:
        now = time.monotonic()
        self._is_quick_after[self._last_from_server] = now - self._last_at < WINDOW
        self._last_at, self._last_from_server = now, from_server
        if self._is_quick_after[from_server]:
            self._poller.poll_from(now)
