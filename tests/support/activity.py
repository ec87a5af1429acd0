"""Follows a live run's activity as a dashboard does, and keeps every state that it was told."""

import asyncio
import threading
from contextlib import aclosing
from itertools import groupby

from crenel.engine.control import client
from support.fixtures import eventually


class ActivityLog:
    def __init__(self, run_id):
        self.run_id, self.records = run_id, []
        threading.Thread(target=asyncio.run, args=[self._follow()], daemon=True).start()
        eventually(lambda: self.records)

    async def _follow(self):
        async for status in client.watch(self.run_id):
            self.records.append(status["activity"])

    @property
    def states(self):
        return [state for state, _ in groupby(record["state"] for record in self.records)]

    def expect(self, **wanted):
        """Waits until the latest record has these values, and returns it."""
        try:
            eventually(lambda: wanted.items() <= self.records[-1].items())
        except AssertionError:
            raise AssertionError(f"after {self.states}, the run has {self.records[-1]}") from None
        return self.records[-1]


def screen_with(run_id, text):
    """Watches a run's screen until it holds a text, and returns it."""

    async def watch():
        async with asyncio.timeout(60), aclosing(client.watch_screen(run_id)) as screens:
            async for screen in screens:
                if any(text in row for row in screen["rows"]):
                    return screen
        raise AssertionError(f"the run ended without showing {text!r}")

    return asyncio.run(watch())
