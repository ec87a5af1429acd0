"""Declares what model calls cost, adds it up, and puts it into words."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from ..util.text import counted, first_few


class UserPrice(NamedTuple):
    """Holds an entry of `prices` in the user's `config.yaml`."""

    model: str
    """In lower case. `*` stands for any text."""
    host: str | None
    rates: dict[str, str]
    """Dollars as they were typed, by the keys of `RATES`."""


# What a user may price, with the name that genai-prices has for it.
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_search": "web_searches_kcount",
}


class Cost(TypedDict):
    """Sums up some model calls."""

    cost_usd: float | None
    """The part that is known. It is None, and never 0, if the rest is unknown."""
    subscription_usd: float
    """The part of `cost_usd` that a subscription covers, which is what the API would charge."""
    calls: int
    unknown_calls: int
    """The calls whose cost is unknown, wholly or in part."""
    input_tokens: int
    """Cached ones included."""
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


def call_cost(attributes: Mapping[str, Any]) -> Cost:
    """Returns the cost of the `model/call` span that has these attributes."""

    def tokens(name: str) -> int:
        count = attributes.get(f"gen_ai.usage.{name}_tokens")
        return count if isinstance(count, int) else 0

    stated = attributes.get("cost_usd")
    usd = stated if isinstance(stated, int | float) else None
    return Cost(
        cost_usd=usd,
        subscription_usd=(usd or 0) if attributes.get("subscription") else 0,
        calls=1,
        unknown_calls=int(usd is None or "cost_unknown" in attributes),
        input_tokens=tokens("input"),
        output_tokens=tokens("output"),
        cache_read_tokens=tokens("cache_read.input"),
        cache_write_tokens=tokens("cache_creation.input"),
    )


def model_of(attributes: Mapping[str, Any]) -> str:
    names = (attributes.get(f"gen_ai.{side}.model") for side in ("response", "request"))
    return str(next(filter(None, names), "(no name)"))


def lacks_price(attributes: Mapping[str, Any]) -> bool:
    """Returns whether a call's model has no price at all."""
    return attributes.get("cost_unknown") == "no_price" and "priced_as" not in attributes


def total_cost(costs: Iterable[Cost]) -> Cost:
    parts = list(costs)
    usd = round(sum(part["cost_usd"] or 0 for part in parts), 9)
    unknown = sum(part["unknown_calls"] for part in parts)
    return Cost(
        cost_usd=None if unknown and not usd else usd,
        subscription_usd=round(sum(part["subscription_usd"] for part in parts), 9),
        calls=sum(part["calls"] for part in parts),
        unknown_calls=unknown,
        input_tokens=sum(part["input_tokens"] for part in parts),
        output_tokens=sum(part["output_tokens"] for part in parts),
        cache_read_tokens=sum(part["cache_read_tokens"] for part in parts),
        cache_write_tokens=sum(part["cache_write_tokens"] for part in parts),
    )


def dollars(usd: float) -> str:
    """Formats an amount as `$1,234.50`, and a small one as `$0.0123`. Only nothing is `$0.00`."""
    if 0 < usd < 0.00005:
        return "<$0.0001"
    text = f"${usd:,.4f}" if usd < 0.1 else f"${usd:,.2f}00"
    return text.removesuffix("00")


def cost_text(cost: Cost) -> str:
    """Formats a cost for a column: `$1.23`, `≥$1.23` if a part is unknown, `$1.23 sub` if a
    subscription covers any of it, `unknown`, or nothing at all for no calls."""
    if cost["cost_usd"] is None or not cost["calls"]:
        return "unknown" * bool(cost["calls"])
    amount = dollars(cost["cost_usd"])
    if cost["unknown_calls"]:
        amount = "≥" + ("$0.00" if amount.startswith("<") else amount)
    return amount + " sub" * bool(cost["subscription_usd"])


def cost_sentence(cost: Cost) -> str:
    """Spells a cost out: `12 model calls cost at least $1.23; the cost of 2 is unknown`."""
    calls, usd = counted(cost["calls"], "model call"), cost["cost_usd"]
    if usd is None:
        return f"{calls} of unknown cost"
    unknown, covered = cost["unknown_calls"], cost["subscription_usd"]
    amount = "at least " * bool(unknown) + dollars(usd)
    if covered == usd != 0:
        amount += " at API prices, on a subscription"
    elif covered:
        amount += f" at API prices, {dollars(covered)} of it on a subscription"
    return f"{calls} cost {amount}" + f"; the cost of {unknown:,} is unknown" * bool(unknown)


def no_price_advice(models: Collection[str]) -> str:
    return f"no price is known for {first_few(models)}. Give one under `prices` in config.yaml"
