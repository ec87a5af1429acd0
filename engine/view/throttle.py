"""Lets long reading share the event loop with keys and answers."""

import asyncio
import time

# A key passes through many turns of the loop. A real rest lets them all run; `sleep(0)` only one.
WORK_SECONDS, REST_SECONDS = 0.005, 0.001
# Reading for a view that is out of sight leaves most of the time, and the GIL, to the one in sight.
HIDDEN_REST_SECONDS = 0.05


class Throttle:
    def __init__(self) -> None:
        self._rested = time.monotonic()

    async def rest_if_due(self, *, hidden: bool = False) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            await asyncio.sleep(HIDDEN_REST_SECONDS if hidden else REST_SECONDS)
            self._rested = time.monotonic()
