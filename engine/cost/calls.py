"""Reads the model calls of a stored run, each with its price."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

import orjson

from ..model.cost import UserPrice
from ..record.reader import Query, lines_of
from ..record.runs import Run
from ..record.schema import DAMAGE, NETWORK, TRACES, NetworkEntry, Span
from ..util.clock import epoch
from ..util.errors import CrenelError
from .subscriptions import is_subscription

MODEL_CALL = "model/call"


def model_calls(run: Run) -> list[Span]:
    """Returns each `model/call` span once. One that a crash left open has no cost."""
    spans: dict[str, Span] = {}
    complete = price_filler(run)
    for line in lines_of(run, TRACES, Query(b'"name":"%b"' % MODEL_CALL.encode())):
        with suppress(*DAMAGE):
            span: Span = orjson.loads(line)
            if span["name"] == MODEL_CALL and (span["end"] or run.state != "running"):
                epoch(span["start"])
                spans[span["span_id"]] = {**span, "attributes": {**span["attributes"]}}
    return [*map(complete, spans.values())]


def price_filler(run: Run) -> Callable[[Span], Span]:
    """Returns a function that prices an ended `model/call` span of the run, if it has no cost.

    An earlier release recorded none, and a model that had no price may have one by now.
    """
    own, covered = cache(_own_prices), cache(lambda: _covered_requests(run))

    def complete(span: Span) -> Span:
        about = span["attributes"]
        reason = about.get("cost_unknown")
        if span["name"] != MODEL_CALL or not span["end"] or "cost_usd" in about:
            return span
        if reason != "no_usage":
            from .prices import price_call

            with suppress(*DAMAGE):
                found = price_call(about, epoch(span["start"]), own())
                about.pop("cost_unknown", None)
                about.update(found)
        if not reason and span["parent_span_id"] in covered():
            about["subscription"] = True
        return span

    return complete


def _own_prices() -> tuple[UserPrice, ...]:
    """Returns the user's prices. A mistake in `config.yaml` must not keep runs from being read."""
    from ..config.user import user_config  # It would add 20 ms to `list` and `trace`.

    with suppress(CrenelError):
        return user_config().prices
    return ()


def _covered_requests(run: Run) -> set[str]:
    """Returns the spans of the requests that were made on a subscription."""
    found: set[str] = set()
    for line in lines_of(run, NETWORK, Query()):
        with suppress(*DAMAGE):
            entry: NetworkEntry = orjson.loads(line)
            if is_subscription(entry["host"], entry["request_headers"]):
                found.add(entry["span_id"])
    return found
