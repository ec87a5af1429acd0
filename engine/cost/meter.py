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
from .budget import CostBudget
from .pricer import Pricer
from .subscriptions import is_subscription

# The summary names no more models that lack a price.
MODELS_NAMED = 20


class CostMeter:
    def __init__(self, own: Sequence[UserPrice], budget: CostBudget | None = None) -> None:
        self.budget = budget
        self._total = total_cost([])
        self._unpriced: dict[str, None] = {}
        """The models that had no price, in the order of their first calls."""
        self.on_change: Callable[[], None] = lambda: None
        self.pricer = Pricer(own)
        self._pending: set[asyncio.Task[object]] = set()
        self._is_warm = False
        if budget:
            budget.on_change = lambda: self.on_change()

    def _warm_up(self) -> None:
        """Has the table loaded, so that it is ready when a call ends."""
        if not self._is_warm:
            self._is_warm = True
            self._spawn(self.pricer.price({}, time.time()))

    def began(self, span: OpenSpan, exchange: Exchange) -> None:
        self._warm_up()
        headers = exchange.request.headers
        texts = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
        if is_subscription(exchange.host, texts):
            span.attributes["subscription"] = True
        if self.budget:
            self.budget.began(span)

    def ended(self, call: EndedCall) -> None:
        self._spawn(self._price(call))

    def add_undecoded(self, span: OpenSpan, record: Callable[[], None]) -> None:
        """Counts a call that was not read. Its cost is unknown, unless its model is free."""
        self._spawn(self._price_undecoded(span, record))

    def spending(self) -> Spending:
        use = self.budget and self.budget.use()
        return Spending(cost=self._total, unpriced=[*self._unpriced], budget=use)

    async def close(self) -> Spending:
        """Waits until every call that has ended is priced."""
        while self._pending:
            await asyncio.wait(self._pending)
        await self.pricer.close()
        return self.spending()

    async def _price(self, call: EndedCall) -> None:
        about = call.span.attributes
        try:
            about.update(await self.pricer.price(about, call.span.start))
            self._total = total_cost([self._total, call_cost(about)])
            if lacks_price(about) and len(self._unpriced) < MODELS_NAMED:
                self._unpriced[model_of(about)] = None
            if self.budget:
                self.budget.charge(call)
        finally:
            call.record()
        self.on_change()

    async def _price_undecoded(self, span: OpenSpan, record: Callable[[], None]) -> None:
        found = await self.pricer.price(span.attributes, span.start)
        span.attributes |= found if "cost_usd" in found else {"cost_unknown": "no_usage"}
        self._total = total_cost([self._total, call_cost(span.attributes)])
        record()
        self.on_change()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        self._pending.add(task := asyncio.create_task(work))
        task.add_done_callback(self._pending.discard)
