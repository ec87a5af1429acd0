"""Lets long reading share the event loop with keys and answers."""

import asyncio
import time

# A key passes through many turns of the loop. A real rest lets them all run; `sleep(0)` only one.
WORK_SECONDS, REST_SECONDS = 0.005, 0.001


class Pacer:
    def __init__(self) -> None:
        self._rested = time.monotonic()

    async def rest_if_due(self) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            await asyncio.sleep(REST_SECONDS)
            self._rested = time.monotonic()
