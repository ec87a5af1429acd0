"""Prices a live run's model calls as they end, and keeps the run's total."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from ..control.summary import Spending
from ..llm.observer import EndedCall
from ..model.cost import UserPrice, call_cost, lacks_price, model_of, total_cost
from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from .pricer import Pricer
from .subscriptions import is_subscription


class CostMeter:
    def __init__(self, own: Sequence[UserPrice]) -> None:
        self.total = total_cost([])
        self.unpriced: dict[str, None] = {}
        """The models that had no price, in the order of their first calls."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_priced: Callable[[EndedCall], None] = lambda _call: None
        """Is called before the span is written, and may add to it."""
        self.pricer = Pricer(own)
        self._pending: set[asyncio.Task[object]] = set()
        self._is_warm = False

    def warm_up(self) -> None:
        """Has the table loaded, so that it is ready when a call ends."""
        if not self._is_warm:
            self._is_warm = True
            self._spawn(self.pricer.price({}, time.time()))

    def began(self, span: OpenSpan, exchange: Exchange) -> None:
        self.warm_up()
        headers = exchange.request.headers
        texts = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
        if is_subscription(exchange.host, texts):
            span.attributes["subscription"] = True

    def ended(self, call: EndedCall) -> None:
        self._spawn(self._price(call))

    async def settle(self) -> None:
        """Waits until every call that has ended is priced."""
        while self._pending:
            await asyncio.wait(self._pending)

    async def close(self) -> Spending | None:
        """Returns the run's summary, if it made any model call."""
        await self.settle()
        self.pricer.close()
        return Spending(cost=self.total, unpriced=[*self.unpriced]) if self.total["calls"] else None

    async def _price(self, call: EndedCall) -> None:
        about = call.span.attributes
        try:
            about.update(await self.pricer.price(about, call.span.start))
            self.total = total_cost([self.total, call_cost(about)])
            if lacks_price(about):
                self.unpriced[model_of(about)] = None
            self.on_priced(call)
        finally:
            call.record()
        self.on_change()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        self._pending.add(task := asyncio.create_task(work))
        task.add_done_callback(self._pending.discard)
