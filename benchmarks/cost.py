"""What pricing adds to a run, and how long the totals of many runs take."""

import asyncio
import time

from crenel.engine.cost.pricer import Pricer
from crenel.engine.record.spans import OpenSpan
from support import records
from support.fixtures import CRENEL

from . import report
from .timing import race, timed

RUNS, CALLS = 3000, 100
CALL = {
    "gen_ai.request.model": "claude-sonnet-4-5",
    "gen_ai.usage.input_tokens": 60_000,
    "gen_ai.usage.cache_read.input_tokens": 50_000,
    "gen_ai.usage.output_tokens": 500,
}


async def _pricing():
    pricer, started = Pricer(()), time.perf_counter()
    await pricer.price(CALL, time.time())
    loaded = time.perf_counter()
    for _ in range(1000):
        await pricer.price(CALL, time.time())
    each = (time.perf_counter() - loaded) / 1000
    await pricer.close()
    return {"a run's first price": (loaded - started) * 1e3, "each further one": each * 1e3}


def cost(_):
    """ms to price a call, and to total 3,000 runs of 100 calls"""
    report.figures("ms", asyncio.run(_pricing()))
    for number in range(RUNS):
        recorder = records.start_run(age=(age := 3600 * (number + 1)))
        for call in range(CALLS):
            start = time.time() - age + 30 * call
            recorder.end_span(OpenSpan("model/call", None, CALL | {"cost_usd": 0.05}, start))
        recorder.close(0, "command")
    report.figures("ms", {"cost, with no ledger yet": timed([*CRENEL, "cost"])["ms"]})
    commands = ("cost", "cost --by day", "cost --since 1d")
    report.figures("ms", race({each: [*CRENEL, *each.split()] for each in commands}, 3)["ms"])
