"""Samples the counters of the sandbox's processes, to tell when they could have changed a file."""

import os
import resource
import signal
import time
from collections import deque
from contextlib import suppress

from .protocol import Period

# What the sandbox did between two samples. Each level may include those before it.
# At RAN_ALONE, the command's own process ran, and no other ran, began or ended.
IDLE, RAN_ALONE, RAN, WROTE, DIRTIED = range(5)

# Seconds between samples, and how many times a sample's own length they are apart at least.
_BUSY_INTERVAL, _IDLE_INTERVAL, _REST = 0.05, 0.5, 100
# Periods that wait to be fetched.
_KEPT = 4096
_READ_SIZE = 4096
# Makes the id of a process's CPU clock, as clock_getcpuclockid(3) does.
_CPUCLOCK_SCHED = 2
# The place of `sigignore` in proc_pid_stat(5), counted from after the name.
_IGNORED_SIGNALS = 30


class Counters:
    def __init__(self) -> None:
        self._periods: deque[Period] = deque()
        self._processes: dict[int, tuple[int, int, int]] = {}
        """For each, its CPU time, the bytes of its writes, and the bytes of pages it dirtied."""
        self._totals = 0, 0, 0.0
        self._last_pid = b""
        self.began = self._sampled_at = time.time()
        self._due = time.monotonic() + _BUSY_INTERVAL

    def sample_if_due(self) -> float:
        """Returns the seconds after which to call again."""
        if time.monotonic() >= self._due:
            self._sample()
        return max(self._due - time.monotonic(), 0.001)

    def take(self) -> list[Period]:
        """Returns the start, end and level of each period of work since the last call."""
        self._sample()
        periods, self._periods = [*self._periods], deque()
        return periods

    def _sample(self) -> None:
        began, cost = time.time(), time.thread_time()
        level = self._level()
        start, end, self._sampled_at = self._sampled_at, time.time(), began
        if (
            level
            and self._periods
            and self._periods[-1][1] >= start
            and self._periods[-1][2] == level
        ):
            start = self._periods.pop()[0]
        if level:
            self._periods.append((start, end, level))
        shorten(self._periods, _KEPT)
        rest = _REST * (time.thread_time() - cost)
        self._due = time.monotonic() + max(rest, _BUSY_INTERVAL if level else _IDLE_INTERVAL)

    def _level(self) -> int:
        """Reads children before parents, since a parent takes over the counts of one it reaps."""
        before, now = self._processes, dict[int, tuple[int, int, int]]()
        unreadable = False
        for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True)[:-1]:
            with suppress(OSError):
                cpu = time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)
                if pid in before and before[pid][0] == cpu:
                    now[pid] = before[pid]
                elif counts := _write_counts(pid):
                    now[pid] = cpu, *counts
                else:
                    now[pid], unreadable = (cpu, 0, 0), True
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        written, dirtied = (sum(each[at] for each in now.values()) for at in (1, 2))
        totals, self._totals = self._totals, (written, dirtied, reaped.ru_utime + reaped.ru_stime)
        self._processes = now
        last_pid, self._last_pid = self._last_pid, b"".join(_words("loadavg")[-1:])
        if unreadable or totals[1:] != self._totals[1:]:
            return DIRTIED
        may_have_ended = last_pid != self._last_pid or before.keys() - now.keys()
        if may_have_ended and any(map(_ignores_children, now)):
            return DIRTIED
        if totals[0] != written:
            return WROTE
        ran = {pid for pid in now if now[pid] != before.get(pid)}
        if may_have_ended or ran - {min(now, default=0)}:
            return RAN
        return RAN_ALONE if ran else IDLE


def shorten(periods: deque[Period], most: int) -> None:
    """Joins the oldest periods into one of the highest level, until `most` are left."""
    while len(periods) > most:
        first, second = periods.popleft(), periods.popleft()
        periods.appendleft((first[0], second[1], DIRTIED))


def _write_counts(pid: int) -> tuple[int, int] | None:
    """Returns `wchar` and `write_bytes` of proc_pid_io(5), unless the process hides them."""
    if not (words := _words(f"{pid}/io")):
        return None
    return int(words[words.index(b"wchar:") + 1]), int(words[words.index(b"write_bytes:") + 1])


def _ignores_children(pid: int) -> bool:
    """Says whether a process ignores SIGCHLD, so that its children's counts end with them."""
    fields = _words(f"{pid}/stat", after=b")")
    return bool(fields and int(fields[_IGNORED_SIGNALS]) >> signal.SIGCHLD - 1 & 1)


def _words(name: str, after: bytes = b"\0") -> list[bytes]:
    with suppress(OSError), open(f"/proc/{name}", "rb", buffering=0) as file:
        return file.read(_READ_SIZE).rpartition(after)[2].split()
    return []
