"""Prices, away from the event loop, the model calls that were recorded without a cost."""

from collections import deque
from contextlib import suppress

from ..record.runs import Run
from ..record.schema import Span


class LatePrices:
    """An earlier release recorded no cost, and a model that had no price may have one by now."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.waiting: deque[Span] = deque()
        self.found: deque[Span] = deque()

    def note(self, span: Span) -> None:
        if span["name"] == "model/call" and span["end"] and "cost_usd" not in span["attributes"]:
            self.waiting.append(span)

    def look_up(self) -> None:
        """Is meant for a thread, since loading the prices is slow."""
        if not self.waiting:
            return
        from ..cost.calls import price_filler

        fill_price = price_filler(self._run)
        with suppress(IndexError):
            while True:
                self.found.append(fill_price(self.waiting.popleft()))
