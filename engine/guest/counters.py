"""Samples the counters of the sandbox's processes, to tell when they could have changed a file."""

import os
import resource
import signal
import time
from collections import deque
from collections.abc import Container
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
# The places of `ppid`, `cminflt` and `sigignore` in proc_pid_stat(5), counted from after the name.
_PARENT, _CHILDRENS_FAULTS, _IGNORED_SIGNALS = 1, 8, 30


class Counters:
    """Keeps the work of the run's command apart from what the user starts with `crenel exec`."""

    def __init__(self) -> None:
        self.shims: dict[int, bool] = {}
        """Says of each shim whether everything below it is the user's."""
        self.began = self._sampled_at = self.worked_at = time.time()
        self._command, self._user = _Group(), _Group()
        self._reaped = 0.0
        self._last_pid = b""
        self._due = time.monotonic() + _BUSY_INTERVAL

    def sample_if_due(self) -> float:
        """Returns the seconds after which to call again."""
        if time.monotonic() >= self._due:
            self._sample()
        return max(self._due - time.monotonic(), 0.001)

    def take(self) -> tuple[list[Period], list[Period]]:
        """Returns the command's periods of work since the last call, and then the user's."""
        self._sample()
        return self._command.take(), self._user.take()

    def on_exit(self, pid: int) -> None:
        """Takes a process that init has just waited for."""
        self._note_reaping(self._user if self.shims.pop(pid, False) else self._command)

    def _note_reaping(self, group: "_Group") -> None:
        """Notes whether init has reaped a child, whose last writes then show in no counter."""
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        before, self._reaped = self._reaped, usage.ru_utime + usage.ru_stime
        group.has_lost_counts |= before != self._reaped

    def _sample(self) -> None:
        began, cost = time.time(), time.thread_time()
        # Children come before parents, since a parent takes over the counts of one that it reaps.
        pids = sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True)[:-1]
        users = _descendants({pid for pid, by_user in self.shims.items() if by_user}, pids)
        is_alone = not (users or self._user.now or self._user.has_lost_counts)
        self._command.read([pid for pid in pids if pid not in users], self.shims)
        self._user.read([pid for pid in pids if pid in users], self.shims)
        self._note_reaping(self._command)
        last_pid, self._last_pid = self._last_pid, b"".join(_words("loadavg")[-1:])
        forked = last_pid != self._last_pid
        levels = self._command.level(forked, is_alone), self._user.level(forked, False)
        start, end, self._sampled_at = self._sampled_at, time.time(), began
        self._command.add(start, end, levels[0])
        self._user.add(start, end, levels[1])
        if any(levels):
            self.worked_at = end
        rest = _REST * (time.thread_time() - cost)
        self._due = time.monotonic() + max(rest, _BUSY_INTERVAL if any(levels) else _IDLE_INTERVAL)


class _Group:
    """Holds the counts of some processes, and the periods in which they worked."""

    def __init__(self) -> None:
        self.now: dict[int, tuple[int, int, int]] = {}
        """For each, its CPU time, the bytes of its writes, and the bytes of pages it dirtied."""
        self.has_lost_counts = False
        self._before = self.now
        self._periods: deque[Period] = deque()

    def read(self, pids: list[int], shims: Container[int]) -> None:
        self._before, self.now = before, now = self.now, dict[int, tuple[int, int, int]]()
        for pid in pids:
            if pid in shims:  # It hides its counts, and writes no file. But it may have reaped.
                now[pid] = 0, 0, _stat_field(pid, _CHILDRENS_FAULTS)
                continue
            with suppress(OSError):
                cpu = time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)
                if pid in before and before[pid][0] == cpu:
                    now[pid] = before[pid]
                elif counts := _write_counts(pid):
                    now[pid] = cpu, *counts
                else:
                    now[pid], self.has_lost_counts = (cpu, 0, 0), True

    def level(self, forked: bool, is_alone: bool) -> int:
        """Returns what was done between two readings. `forked` holds for the whole sandbox."""
        before, now = self._before, self.now
        wrote, dirtied = (
            sum(each[at] for each in now.values()) != sum(each[at] for each in before.values())
            for at in (1, 2)
        )
        lost, self.has_lost_counts = self.has_lost_counts, False
        if lost or dirtied:
            return DIRTIED
        ran = {pid for pid in now if now[pid] != before.get(pid)}
        may_have_ended = (forked and (ran or is_alone)) or before.keys() - now.keys()
        if may_have_ended and any(map(_ignores_children, now)):
            return DIRTIED
        if wrote:
            return WROTE
        if may_have_ended or ran - {min(now, default=0)}:
            return RAN
        return RAN_ALONE if ran else IDLE

    def add(self, start: float, end: float, level: int) -> None:
        if not level:
            return
        if self._periods and self._periods[-1][1] >= start and self._periods[-1][2] == level:
            start = self._periods.pop()[0]
        self._periods.append((start, end, level))
        shorten(self._periods, _KEPT)

    def take(self) -> list[Period]:
        periods, self._periods = [*self._periods], deque()
        return periods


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
    return bool(_stat_field(pid, _IGNORED_SIGNALS) >> signal.SIGCHLD - 1 & 1)


def _descendants(roots: set[int], pids: list[int]) -> set[int]:
    """Returns the roots, and those of the processes that lie below them."""
    children: dict[int, list[int]] = {}
    for pid in reversed(pids) if roots else ():
        children.setdefault(_stat_field(pid, _PARENT), []).append(pid)
    found = [*roots]
    for pid in found:
        found += children.pop(pid, ())
    return set(found)


def _stat_field(pid: int, place: int) -> int:
    """Returns a field of proc_pid_stat(5), or 0 if the process has gone."""
    fields = _words(f"{pid}/stat", after=b")")
    return int(fields[place]) if fields else 0


def _words(name: str, after: bytes = b"\0") -> list[bytes]:
    with suppress(OSError), open(f"/proc/{name}", "rb", buffering=0) as file:
        return file.read(_READ_SIZE).rpartition(after)[2].split()
    return []
