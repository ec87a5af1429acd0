"""Connects a run's cost meter, and its budget if it has one, to the proxy of each zone."""

from ..config.settings import Settings
from ..cost.budget import CostBudget
from ..cost.meter import CostMeter
from ..llm.observer import ModelObserver
from ..record.writer import Recorder
from .server import Proxy
from .undecoded_calls import UndecodedCalls


def new_meter(settings: Settings, recorder: Recorder) -> CostMeter:
    budget = CostBudget(settings.budget, recorder) if settings.budget else None
    return CostMeter(settings.prices, budget)


def add_meter(proxy: Proxy, models: ModelObserver, meter: CostMeter) -> None:
    models.meter = meter
    proxy.add_guard(UndecodedCalls(meter, models))
    if meter.budget:
        from .budget_guard import BudgetGuard

        proxy.add_guard(BudgetGuard(meter.budget, meter.pricer, models))
