"""Tells the supervisor when a zone's server is ready, without connecting to it.

A probe would be a client that says nothing, which servers log, count as an error or even ban.
"""

import os
import time
from contextlib import suppress

from .channel import MessageChannel
from .listening_ports import BEYOND_LOOPBACK, listening
from .protocol import PortsReady
from .tracee import read_proc

# Seconds between looks. The pause is shortest after a `listen`, and then doubles.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25
# A server may listen before it can answer, as PostgreSQL does while it replays its log. So it must
# also be found idle this many times in a row, unless it stays busy for this many seconds.
_IDLE_LOOKS, SETTLING_LIMIT = 3, 5
# Running, waiting for the disk, and stopped for init, as in proc_pid_stat(5).
_BUSY_STATES = b"RDt"


class AwaitedPorts:
    def __init__(self, channel: MessageChannel) -> None:
        self._channel = channel
        self._ports: set[int] = set()
        self._exposed: set[int] = set()
        self._due: float | None = None
        self._pause = _SHORTEST_PAUSE
        self._listening_since: float | None = None
        self._idle_looks = 0

    def expect(self, ports: list[int], exposed: list[int]) -> None:
        self._ports, self._exposed, self._due = set(ports), set(exposed), time.monotonic()

    def note_listen(self) -> None:
        if self._due is not None:
            self._pause = _SHORTEST_PAUSE
            self._due = min(self._due, time.monotonic() + self._pause)

    def note_call(self) -> None:
        """Takes a reported call for work: a thread that waits for init's reply looks idle."""
        self._idle_looks = 0

    def look_if_due(self) -> float | None:
        """Returns the seconds after which to call again, if any."""
        if self._due is None:
            return None
        if time.monotonic() >= self._due:
            if self._is_ready():
                self._due = None
                self._channel.send(PortsReady())
                return None
            self._due = time.monotonic() + self._pause
        return max(self._due - time.monotonic(), 0)

    def _is_ready(self) -> bool:
        now = time.monotonic()
        if self._listening_since is None:
            if not self._ports <= listening() or (
                self._exposed and not self._exposed <= listening(BEYOND_LOOPBACK)
            ):
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                return False
            self._listening_since = now
        waited = now - self._listening_since
        self._idle_looks = 0 if _is_any_busy() else self._idle_looks + 1
        self._pause = _SHORTEST_PAUSE + (0 if self._idle_looks else waited / 20)
        return self._idle_looks >= _IDLE_LOOKS or waited >= SETTLING_LIMIT


def _is_any_busy() -> bool:
    """Returns whether any thread of the sandbox, other than init's, has work to do."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task") if pid != os.getpid() else ():
                if read_proc(pid, f"task/{thread}/stat").rpartition(b") ")[2][:1] in _BUSY_STATES:
                    return True
    return False
