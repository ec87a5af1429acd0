"""The expected amounts are worked out from the table's rates at a fixed date."""

import subprocess
import sys

import pytest

from crenel.engine.config.user import user_config
from crenel.engine.cost.prices import price_call
from crenel.engine.cost.subscriptions import is_subscription
from crenel.engine.model.cost import call_cost, cost_sentence, cost_text, dollars, total_cost
from crenel.engine.util.clock import epoch
from crenel.engine.util.errors import CrenelError

AT = epoch("2026-11-02T12:00:00Z")
SONNET = "claude-sonnet-4-5"
_USAGE = {
    "taken": "input_tokens",
    "given": "output_tokens",
    "read": "cache_read.input_tokens",
    "written": "cache_creation.input_tokens",
    "hour": "cache_creation_1h.input_tokens",
    "reasoning": "reasoning.output_tokens",
    "searches": "web_search_requests",
    "iterations": "iterations",
}


def priced(model=SONNET, host="gateway.test", *, reply=None, also=None, at=AT, **usage):
    call = {"server.address": host, "gen_ai.request.model": model, **(also or {})}
    call |= {"gen_ai.response.model": reply} if reply else {}
    call |= {f"gen_ai.usage.{_USAGE[name]}": count for name, count in usage.items()}
    return price_call(call, at, user_config().prices)


def usd(*arguments, **options):
    found = priced(*arguments, **options)
    assert "cost_unknown" not in found
    return pytest.approx(found["cost_usd"])


def test_each_kind_of_token_has_its_own_rate():
    cost = usd(taken=100_000, read=60_000, written=30_000, hour=10_000, given=2_000)
    assert cost == (10_000 * 3 + 60_000 * 0.3 + 20_000 * 3.75 + 10_000 * 6 + 2_000 * 15) / 1e6


def test_a_long_context_raises_the_rate_of_all_tokens():
    assert usd(taken=200_000, given=1_000) == 0.6 + 0.015
    assert usd(taken=200_001, read=200_000, given=1_000) == (6 + 200_000 * 0.6 + 22_500) / 1e6


def test_a_price_is_that_of_the_day_of_the_call():
    call = {"model": "claude-opus-4-6", "taken": 300_000, "given": 0}
    assert usd(**call, at=epoch("2026-03-01T00:00:00Z")) == 3
    assert usd(**call) == 1.5


def test_reasoning_is_charged_once_as_output():
    assert usd("gpt-5", taken=0, given=1_000, reasoning=900) == 0.01
    assert usd("gpt-5", taken=0, given=100, reasoning=900) == 0.01  # It was left out of the total.


def test_searches_and_terms_of_service():
    assert usd(taken=1_000, given=0, searches=3) == 0.003 + 0.03
    assert usd("gpt-5", taken=1_000_000, given=0, also={"service_tier": "priority"}) == 2.5
    assert usd("claude-opus-4-6", taken=100_000, given=0, also={"inference_geo": "us"}) == 0.55


def test_each_iteration_has_its_own_tier_and_model():
    own, advice = {"input_tokens": 150_000}, {"input_tokens": 10_000, "model": "claude-opus-4-6"}
    assert usd(taken=310_000, given=0, iterations=[own, advice, own]) == 0.45 + 0.05 + 0.45
    partly = priced(taken=160_000, given=0, iterations=[own, advice | {"model": "mystery"}])
    assert (partly["cost_usd"], partly["cost_unknown"]) == (0.45, "no_price")


BEDROCK, DATED = "bedrock-runtime.us-east-1.amazonaws.com", f"{SONNET}-20250929"


@pytest.mark.parametrize(
    ("host", "model", "reply", "provider", "rate"),
    [
        ("api.anthropic.com", SONNET, DATED, "anthropic", 3),
        (BEDROCK, f"us.anthropic.{DATED}-v1:0", DATED, "aws", 3.3),
        (BEDROCK, f"global.anthropic.{DATED}-v1:0", None, "aws", 3),
        ("gateway.test", f"bedrock/eu.anthropic.{DATED}-v1:0", DATED, "aws", 3.3),
        ("us-east5-aiplatform.googleapis.com", f"{SONNET}@20250929", DATED, "google", 3),
        ("gateway.test", "models/gemini-2.5-pro", None, "google", 1.25),
        ("openrouter.ai", "anthropic/claude-sonnet-4.5", "anthropic/unlisted", "openrouter", 3),
        ("gateway.test", "openrouter/anthropic/claude-sonnet-4.5", None, "openrouter", 3),
        ("mine.openai.azure.com", "my-deployment", "gpt-5-2025-08-07", "azure", 1.25),
        ("api.individual.githubcopilot.com", "gpt-4.1", None, "openai", 2),
        ("gateway.test", SONNET, "gpt-5", "openai", 1.25),
        ("openrouter.ai", "agentica-org/deepcoder-14b-preview:free", None, "openrouter", 0),
    ],
)
def test_the_names_of_platforms_and_gateways(host, model, reply, provider, rate):
    found = priced(model, host, reply=reply, taken=100_000, given=0)
    assert found["priced_as"].startswith(f"{provider}/")
    assert found["cost_usd"] == pytest.approx(rate / 10)


@pytest.mark.parametrize(
    ("model", "reply"),
    [("mystery-1", None), (SONNET, "mystery-1"), ("deepseek-r1:8b", None), ("gemma-3", None)],
)
def test_an_unknown_model_is_not_free(model, reply):
    host = "generativelanguage.googleapis.com" if model == "gemma-3" else "gateway.test"
    assert priced(model, host, reply=reply, taken=10, given=10) == {"cost_unknown": "no_price"}


def test_a_call_without_its_usage_is_not_free_and_a_refused_one_is():
    cut, refused = {"error.type": "cut_short"}, {"error.type": "rate_limit_error"}
    for unknown in (priced(), priced(also=cut), priced(taken=0, given=0)):
        assert unknown["cost_unknown"] == "no_usage" and "cost_usd" not in unknown
    begun = priced(also=cut, taken=1_000, given=0)
    assert (begun["cost_usd"], begun["cost_unknown"]) == (0.003, "no_usage")
    assert priced(also=refused) == priced("mystery", also=refused) == {"cost_usd": 0}


def test_the_users_prices_come_first(configure):
    configure("""prices:
      "*": {host: Ollama.test, input: 0, output: 0}
      "Claude-*[1m]": {input: 1, output: 1}
      claude-*: {input: $2, output: 10, cache_read: .5}""")
    assert usd(taken=1_000_000, read=400_000, written=100_000, hour=5, given=0) == 1.2 + 0.2
    assert usd(f"{SONNET}[1m]", taken=1_000_000, given=0) == 1
    assert priced("llama3", "ollama.test") == {"priced_as": "config.yaml: *", "cost_usd": 0}
    assert priced("llama3", taken=1, given=1) == {"cost_unknown": "no_price"}


@pytest.mark.parametrize(
    ("entry", "error"),
    [
        ("m: {input: 1}", "as in my-model"),
        ("m: 3", "as in my-model"),
        ("m: {input: -1, output: 1}", "not an amount"),
        ("m: {input: nan, output: 1}", "not an amount"),
        ("m: {input: 1, output: 1, cache_reads: 1}", "Did you mean cache_read"),
    ],
)
def test_a_bad_price_names_its_line(configure, entry, error):
    configure(f"prices:\n  {entry}")
    with pytest.raises(CrenelError, match=f"config.yaml:2: .*{error}"):
        user_config()


def test_pricing_opens_no_socket():
    code = """import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
from crenel.engine.cost.prices import price_call
print(price_call({"gen_ai.request.model": "gpt-5"}, 0, ())["priced_as"])"""
    assert subprocess.check_output([sys.executable, "-I", "-c", code]) == b"openai/gpt-5\n"


@pytest.mark.parametrize(
    ("host", "headers", "covered"),
    [
        ("api.anthropic.com", {"x-api-key": "k", "anthropic-beta": "other"}, False),
        ("api.anthropic.com", {"Anthropic-Beta": "other,oauth-2025-04-20"}, True),
        ("chatgpt.com", {}, True),
        ("notchatgpt.com", {}, False),
        ("gateway.test", {"ChatGPT-Account-ID": "1"}, True),
        ("api.business.githubcopilot.com", {}, True),
    ],
)
def test_subscriptions(host, headers, covered):
    assert is_subscription(host, headers) is covered


def test_a_total_says_what_it_leaves_out():
    paid, free = call_cost({"cost_usd": 1.5}), call_cost({"cost_usd": 0})
    unknown, covered = call_cost({}), call_cost({"cost_usd": 2, "subscription": True})
    totals = [[], [free], [free, unknown], [paid, unknown], [covered], [paid, covered]]
    texts = [cost_text(total_cost(parts)) for parts in totals]
    assert texts == ["", "$0.00", "unknown", "≥$1.50", "$2.00 sub", "$3.50 sub"]
    assert total_cost([free, unknown])["cost_usd"] is None
    assert cost_sentence(total_cost([paid, covered, unknown])) == (
        "3 model calls cost at least $3.50 at API prices, $2.00 of it on a subscription; "
        "the cost of 1 is unknown"
    )
    amounts = [dollars(usd) for usd in (1e-6, 0.0123, 0.05, 0.126, 1234.5)]
    assert amounts == ["<$0.0001", "$0.0123", "$0.05", "$0.13", "$1,234.50"]
