"""Keeps the times at which the sandbox has worked, for the monitors that ask who changed a file."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from ..sandbox.inside.channel import Message
from ..sandbox.inside.counters import DIRTIED

# Periods that are kept. Past this, the oldest two become one.
_KEPT = 50_000
# Seconds that a VM's share may take to pass a write on to the host.
_SHARE_DELAY = 0.5
# Seconds to wait for init. One that is silent for longer may be doing anything.
_PATIENCE = 2


class WorkLog:
    def __init__(self, ask_init: Callable[[], bool], *, relayed: bool) -> None:
        """`ask_init` returns whether init is there to answer."""
        self._ask_init, self._relayed = ask_init, relayed
        self._periods: deque[tuple[float, float, int]] = deque()
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._known_until = time.time()
        self._is_final = False

    async def since(self, moment: float) -> list[tuple[float, float, int]]:
        """Returns each period of work that ended after that moment, with init's latest."""
        asked_at = time.time()
        if not self._is_final and self._ask_init():
            self._waiting.append(answer := asyncio.get_running_loop().create_future())
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(answer), _PATIENCE)
        recent = [*takewhile(lambda period: period[1] >= moment - 1, reversed(self._periods))]
        if not self._is_final and self._known_until < asked_at:
            recent.append((self._known_until, time.time(), DIRTIED))
        return recent

    def add(self, report: Message) -> None:
        """Takes init's answer, or the report that it sends unasked when it ends."""
        self._known_until = now = time.time()
        for start, end, level in report["periods"]:
            if self._relayed:  # The VM has a clock of its own, and its counters miss the share.
                shift = now - report["now"]
                self._periods.append(
                    (start + shift - _SHARE_DELAY, end + shift + _SHARE_DELAY, DIRTIED)
                )
            else:
                self._periods.append((start, end, level))
        while len(self._periods) > _KEPT:
            first, second = self._periods.popleft(), self._periods.popleft()
            self._periods.appendleft((first[0], second[1], DIRTIED))
        self._is_final = report["final"]
        for _ in range(len(self._waiting) if self._is_final else 1):
            self._waiting.popleft().set_result(None)
