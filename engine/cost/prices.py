"""Prices a model call from its span, by the user's prices or the table that genai-prices ships.

That library takes 0.2 s to import, so this module is imported only when a price is wanted. It
fetches nothing unless its `UpdatePrices` is started, which Crenel never does.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypedDict

from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.types import ModelInfo, ModelPrice, Provider, Usage

from ..model.cost import RATES, UserPrice

USAGE = "gen_ai.usage."

# Its table has what a seat is charged, which may be nothing, and not what the API would charge.
_COPILOT = "github-copilot"
# Bedrock's names, such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0`.
_BEDROCK = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.")
# Ollama's names, such as `deepseek-r1:8b`, for which the price of the maker's API would be wrong.
_LOCAL = re.compile(r":(latest|[\d.x]+[bm]\b)")
# Anthropic charges this much more for tokens that are processed in the US alone.
_US_ONLY = Decimal("1.1")


class PriceAttributes(TypedDict, total=False):
    """Holds what pricing adds to a `model/call` span."""

    cost_usd: float
    """Absent if none of the cost is known."""
    cost_unknown: Literal["no_price", "no_usage"]
    """Why some or all of the cost is unknown."""
    priced_as: str


class _Price(NamedTuple):
    name: str
    rates: ModelPrice

    def of(self, usage: Mapping[str, int]) -> Decimal:
        return self.rates.calc_price(_usage(usage))["total_price"]


def price_call(call: Mapping[str, Any], at: float, own: Sequence[UserPrice]) -> PriceAttributes:
    """Prices the call that has these span attributes and began at the time `at`."""
    usage: dict[str, int] = {
        name.removeprefix(USAGE): count
        for name, count in call.items()
        if name.startswith(USAGE) and isinstance(count, int)
    }
    used, error = any(usage.values()), call.get("error.type")
    streamed = "gen_ai.response.time_to_first_chunk" in call
    refused = error not in (None, "cut_short") and not streamed
    if not used and (refused or call.get("warm_up")):
        return {"cost_usd": 0}
    names = [call.get("gen_ai.response.model"), call.get("gen_ai.request.model")]
    if not (price := _price(names, call, at, own)):
        return {"cost_unknown": "no_price" if used or any(names) else "no_usage"}
    total, whole = _sum(price, usage, call, at, own)
    found = PriceAttributes(priced_as=price.name)
    broke_off = "gen_ai.response.finish_reasons" not in call and (error or streamed)
    counted = used and {"input_tokens", "output_tokens"} <= usage.keys() and not broke_off
    if not counted and price.of({"input_tokens": 1, "output_tokens": 1}):
        found["cost_unknown"] = "no_usage"
    elif not whole:
        found["cost_unknown"] = "no_price"
    if total or "cost_unknown" not in found:
        found["cost_usd"] = round(float(total), 9)
    return found


def _sum(
    price: _Price,
    usage: dict[str, int],
    call: Mapping[str, Any],
    at: float,
    own: Sequence[UserPrice],
) -> tuple[Decimal, bool]:
    """Returns the dollars for a call's tokens and searches, and whether all of them have a price.

    Each iteration has a long-context tier of its own, and may have another model.
    """
    total, whole = Decimal(0), True
    iterations: list[dict[str, Any]] = call.get(f"{USAGE}iterations") or [usage]
    for each in iterations:
        if its := _price([each["model"]], call, at, own) if "model" in each else price:
            total += its.of(each)
        else:
            whole = False
    if call.get("inference_geo") == "us" and price.name.startswith("anthropic/"):
        total *= _US_ONLY
    for name, rate in (("web", "web_searches_kcount"), ("file", "storage_searches_kcount")):
        if count := usage.get(f"{name}_search_requests"):
            if isinstance(per_thousand := getattr(price.rates, rate), Decimal):
                total += per_thousand * count / 1000
            else:
                whole = False
    return total, whole


def _usage(counts: Mapping[str, int]) -> Usage:
    """Converts token counts. Some servers leave cached or reasoning tokens out of their totals."""
    taken, given = counts.get("input_tokens", 0), counts.get("output_tokens", 0)
    read = counts.get("cache_read.input_tokens", 0)
    for_an_hour = counts.get("cache_creation_1h.input_tokens", 0)
    written = max(for_an_hour, counts.get("cache_creation.input_tokens", 0))
    reasoning = counts.get("reasoning.output_tokens", 0)
    return Usage(
        input_tokens=taken + (read + written) * (read + written > taken),
        output_tokens=given + reasoning * (reasoning > given),
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_5m_tokens=written - for_an_hour,
        cache_write_1h_tokens=for_an_hour,
        output_reasoning_tokens=reasoning,
    )


def _price(
    models: Sequence[object], call: Mapping[str, Any], at: float, own: Sequence[UserPrice]
) -> _Price | None:
    """Returns the price in force at the time `at` for the first of these names that has one."""
    names = tuple(name.lower() for name in models if name and isinstance(name, str))
    host = str(call.get("server.address"))
    for price in own:
        pattern = re.sub(r"[?[]", r"[\g<0>]", price.model)
        if price.host in (None, host) and any(fnmatchcase(n, pattern) for n in names or [""]):
            rates = {RATES[name]: Decimal(rate) for name, rate in price.rates.items()}
            rates.setdefault(RATES["cache_write"], rates[RATES["input"]])
            return _Price(f"config.yaml: {price.model}", ModelPrice(**rates))
    terms = {name: call[name] for name in ("service_tier", "speed") if name in call}
    for provider, model in _listed(host, names):
        rates = model.get_prices(datetime.fromtimestamp(at, UTC), terms)
        # An entry with no rates is free, or has not been filled in.
        if rates.input_mtok is not None or model.id.endswith(":free"):
            return _Price(f"{provider.id}/{model.id}", rates)
    return None


@lru_cache(256)
def _listed(host: str, names: tuple[str, ...]) -> list[tuple[Provider, ModelInfo]]:
    """Returns the table's entries for these names, those of the host's own provider first."""
    url = f"https://{host}/"
    hosts = [each for each in providers if each.id != _COPILOT and re.match(each.api_pattern, url)]
    tries = [(provider, name) for provider in hosts[:1] for name in names]
    # A gateway may answer with another model than was asked for, whose price is not that one's.
    alike = [name for name in names if _words(name) <= _words(names[0]) or _BEDROCK.search(name)]
    # Only the request names Bedrock's region, which sets the price.
    ordered = sorted(alike, key=lambda name: not _BEDROCK.search(name))
    tries += [pair for name in ordered if not _LOCAL.search(name) for pair in _by_name(name)]
    if host.endswith(".githubcopilot.com"):
        tries += [(find_provider_by_id(providers, _COPILOT), name) for name in names]
    return [
        (provider, model)
        for provider, name in tries
        if provider and (model := provider.find_model(name, all_providers=providers))
    ]


def _words(name: str) -> set[str]:
    """Returns the words and numbers of a model's name, less any route."""
    return set(re.findall("[a-z]+|[0-9]+", name.rpartition("/")[2])) - {"latest"}


def _by_name(name: str) -> Iterator[tuple[Provider | None, str]]:
    """Yields the providers that a name points to, each with the name as that provider has it.

    Gateways put their route first, as in `openrouter/anthropic/claude-sonnet-4.5`.
    """
    route, _, rest = name.partition("/")
    last = name.rpartition("/")[2]
    if _BEDROCK.match(last):
        yield find_provider_by_id(providers, "aws"), last
    if rest:
        yield find_provider_by_id(providers, route), rest
    for each in (name, last):
        makers = (p for p in providers if p.model_match and p.model_match.is_match(each))
        yield from ((maker, each) for maker in makers)
    if "@" in last:
        yield find_provider_by_id(providers, "google"), last
    if rest:
        yield find_provider_by_id(providers, "openrouter"), name
    yield find_provider_by_id(providers, "openai"), last
