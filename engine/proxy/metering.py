"""Connects a run's cost meter, and its budget if it has one, to the proxy."""

from ..config.settings import Settings
from ..cost.budget import CostBudget
from ..cost.meter import CostMeter
from ..llm.observer import ModelObserver
from .budget_guard import BudgetGuard
from .server import Proxy
from .undecoded_calls import UndecodedCalls


def add_meter(proxy: Proxy, models: ModelObserver, settings: Settings) -> CostMeter:
    budget = CostBudget(settings.budget, models.recorder) if settings.budget else None
    models.meter = meter = CostMeter(settings.prices, budget)
    proxy.add_guard(UndecodedCalls(meter, models))
    if budget:
        proxy.add_guard(BudgetGuard(budget, meter.pricer, models))
    return meter
