"""Keeps count of a run's spending against its budget.

A call that is let go reserves the most that it may cost, until it has been priced. Further calls
wait while the reservations could use up the rest, so only the last call can overshoot.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable

from ..control.summary import BudgetUse
from ..llm.observer import EndedCall
from ..model.cost import dollars, lacks_price, model_of
from ..record.events import BudgetSet, BudgetWait
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from .estimates import Estimate

# The summary gives this many reasons for refusals, the latest.
REASONS_KEPT = 5


class CostBudget:
    def __init__(self, usd: float, recorder: Recorder) -> None:
        self.limit = self._step = usd
        self.spent = 0.0
        """It includes estimates for the calls whose cost is unknown."""
        self.exempt: set[str] = set()
        """What the budget cannot count, and an answer has let pass all the same."""
        self.answered_by: dict[str, str] = {}
        """By the model that was asked for, one without a price that has answered in its place."""
        self.context_tokens: dict[str, int] = {}
        """By the model that was asked for, the size of its last call."""
        self.on_change: Callable[[], None] = lambda: None
        self._recorder = recorder
        self._waiting: dict[str, deque[Estimate]] = {}
        """By the span of a request, the reservations of its calls that are not yet decoded."""
        self._running: dict[str, Estimate] = {}
        """By the span of a call."""
        self._queued = 0
        """The calls that wait for room."""
        self._changed = asyncio.Event()
        self._refusals: dict[Hashable, tuple[str, int]] = {}
        """By the key of a question, its latest reason and the calls that were refused."""

    @property
    def is_reached(self) -> bool:
        return self.spent >= self.limit

    @property
    def has_room(self) -> bool:
        """Whether something is left even if each call under way costs the most that it may."""
        return self.spent + self._reserved < self.limit

    @property
    def _reserved(self) -> float:
        waiting = (each for queue in self._waiting.values() for each in queue)
        return sum(each.most for each in (*waiting, *self._running.values()))

    @property
    def next_limit(self) -> float:
        """The limit after an extension, which leaves as much to spend as the run began with."""
        return round(max(self.limit, self.spent) + self._step, 9)

    async def wait_for_room(self, request: str) -> None:
        """Waits until there is room or the limit is reached, and says why in the record."""
        reserved, left = round(self._reserved, 9), dollars(self.limit - self.spent)
        message = (
            f"a model call waits its turn: {left} of the budget is left, "
            f"and the calls under way may cost {dollars(reserved)}"
        )
        self._recorder.event(BudgetWait(msg=message, reserved_usd=reserved, span_id=request))
        self._queued += 1
        try:
            self.on_change()
            while not (self.has_room or self.is_reached):
                await self._changed.wait()
        finally:
            self._queued -= 1
            self.on_change()

    def extend(self) -> Callable[[], None]:
        """Raises the limit, and returns what lowers it again."""
        before = self.limit
        self._set_limit(self.next_limit, "extended")
        return lambda: self._set_limit(before, "put back")

    def reserve(self, request: str, estimate: Estimate) -> None:
        self._waiting.setdefault(request, deque()).append(estimate)

    def began(self, call: OpenSpan) -> None:
        if waiting := self._waiting.get(call.parent or ""):
            self._running[call.id] = waiting.popleft()

    def charge(self, call: EndedCall) -> None:
        """Counts a call that has been priced. Its span gets the amount if that is an estimate."""
        about, estimate = call.span.attributes, self._running.pop(call.span.id, None)
        usd, asked = about.get("cost_usd", 0), about.get("gen_ai.request.model", "")
        if estimate and ("cost_unknown" in about or "cost_usd" not in about):
            usd = about["cost_estimate_usd"] = round(estimate.spent_by(call), 9)
        if lacks_price(about) and estimate:
            self.answered_by[asked] = model_of(about)
        if tokens := call.api.usage.get("input_tokens"):
            self.context_tokens[asked] = tokens
        self._spend(usd)

    def release(self, request: str, *, was_served: bool) -> None:
        """Ends the reservations of a request that is over, whose calls were never decoded."""
        left = self._waiting.pop(request, ())
        self._spend(sum(each.most for each in left) if was_served else 0)

    def refused(self, question: Hashable, reason: str) -> None:
        _, count = self._refusals.pop(question, ("", 0))
        self._refusals[question] = reason, count + 1
        if len(self._refusals) > REASONS_KEPT:
            del self._refusals[next(iter(self._refusals))]

    def use(self) -> BudgetUse:
        refused = dict(self._refusals.values())
        return BudgetUse(
            limit_usd=self.limit, spent_usd=self.spent, refused=refused, queued=self._queued
        )

    def _spend(self, usd: float) -> None:
        self.spent = round(self.spent + usd, 9)
        self._wake()

    def _set_limit(self, usd: float, verb: str) -> None:
        self.limit, message = usd, f"budget {verb} to {dollars(usd)}"
        self._recorder.event(BudgetSet(msg=message, limit_usd=usd, spent_usd=self.spent))
        self._wake()
        self.on_change()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
