"""Formats the spans of model calls and tool calls for a line of the span tree."""

from collections.abc import Iterator
from typing import Any

from ..util.clock import duration


def agent_subject(attributes: dict[str, Any]) -> str | None:
    """Returns the model's name, or the tool call's summary; None for any other span."""
    if "gen_ai.operation.name" not in attributes:
        return None
    names = ("summary", "gen_ai.response.model", "gen_ai.request.model")
    return next(filter(None, map(attributes.get, names)), "")


def agent_facts(attributes: dict[str, Any]) -> Iterator[str]:
    if attributes.get("warm_up"):
        yield "warm-up"
    if (taken := attributes.get("gen_ai.usage.input_tokens")) is not None:
        cached = attributes.get("gen_ai.usage.cache_read.input_tokens")
        yield f"{taken:,} in" + (f" ({cached:,} cached)" if cached else "")
    if (given := attributes.get("gen_ai.usage.output_tokens")) is not None:
        yield f"{given:,} out"
    if (waited := attributes.get("gen_ai.response.time_to_first_chunk")) is not None:
        yield f"first token {duration(waited * 1000)}"
    yield from attributes.get("gen_ai.response.finish_reasons", ())
    if error := attributes.get("error.type"):
        yield f"error {error}"
    if attributes.get("result") == "none":
        yield "no result seen"
