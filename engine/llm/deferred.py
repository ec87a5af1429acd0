"""Decoding that waits until the bytes concerned have been sent on."""

import asyncio
from collections import deque
from collections.abc import Callable


class DeferredDecoding:
    """It never outlasts a turn of the loop, so it holds no more than one turn has read."""

    def __init__(self) -> None:
        self._steps: deque[Callable[[], None]] = deque()

    def add(self, step: Callable[[], None]) -> None:
        if not self._steps:
            asyncio.get_running_loop().call_soon(self.catch_up)
        self._steps.append(step)

    def catch_up(self) -> None:
        while self._steps:
            self._steps.popleft()()
