"""Keeps the times at which the sandbox has worked, for the monitors that ask who changed a file."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from ..guest.counters import DIRTIED, shorten
from ..guest.protocol import Period, Work

# Periods that are kept.
_KEPT = 50_000
# Seconds that a VM's share may take to pass a write on to the host.
_SHARE_DELAY = 0.5
# Seconds to wait for init. One that is silent for longer may be doing anything.
_PATIENCE = 2


class WorkLog:
    def __init__(self, ask_init: Callable[[], bool], *, relayed: bool) -> None:
        """`ask_init` returns whether init is there to answer."""
        self._ask_init, self._relayed = ask_init, relayed
        self._periods: deque[Period] = deque()
        self._user_periods: deque[Period] = deque()
        self._waiting: deque[tuple[float, asyncio.Future[None]]] = deque()
        self._known_until = math.inf
        self._is_final = False
        self._least_offset: float | None = None

    def begin(self) -> None:
        """Notes that the command is about to start. The sandbox has done no work before."""
        self._known_until = time.time()

    def end(self) -> None:
        """Notes that the sandbox has gone. If it was killed, it may have worked until now."""
        if not self._is_final and self._known_until < (now := time.time()):
            self._periods.append((self._known_until, now + _SHARE_DELAY, DIRTIED))
        self._is_final = True

    async def since(self, moment: float, *, by_user: bool = False) -> list[Period]:
        """Returns each period of work that ended after that moment, with init's latest.

        They are the command's, or else those of what the user has started with `crenel exec`.
        """
        asked_at = time.time()
        if not self._is_final and self._ask_init():
            self._waiting.append((asked_at, answer := asyncio.get_running_loop().create_future()))
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(answer), _PATIENCE)
        periods = self._user_periods if by_user else self._periods
        recent = [*takewhile(lambda period: period[1] >= moment - 1, reversed(periods))]
        if not self._is_final and self._known_until < asked_at:
            recent.append((self._known_until, time.time(), DIRTIED))
        return recent

    def add(self, report: Work) -> None:
        """Takes init's answer, or the report that it sends unasked when it ends."""
        for log, new in (self._periods, report.periods), (self._user_periods, report.user_periods):
            log.extend(self._in_host_time(report, new) if self._relayed else new)
            shorten(log, _KEPT)
        self._known_until = time.time()
        self._is_final = report.final
        for _ in range(len(self._waiting) if self._is_final else 1):
            self._waiting.popleft()[1].set_result(None)

    def _in_host_time(self, report: Work, periods: list[Period]) -> list[Period]:
        """Widens a VM's periods by all the doubt about its clock, which is its own.

        Init read that clock after it was asked or started, and before now. Its counters miss
        writes to a share, so any work counts as the highest level.
        """
        if not report.final:
            self._least_offset = self._waiting[0][0] - report.now
        elif self._least_offset is None:
            self._least_offset = self._known_until - report.began
        early = (self._least_offset or 0) - _SHARE_DELAY
        late = time.time() - report.now + _SHARE_DELAY
        return [(start + early, end + late, DIRTIED) for start, end, _ in periods]
