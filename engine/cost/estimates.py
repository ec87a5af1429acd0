"""Estimates what a call may cost before its reply, and what one cost whose usage never came."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..llm.messages import DecodedToolCall, Json, Text, Thinking, member
from ..llm.observer import EndedCall
from .pricer import Pricer

# Prose has about four bytes to a token, and code three.
BYTES_PER_TOKEN = 3
# Stands for the limit on output of a request that sets none.
USUAL_OUTPUT_LIMIT = 32_000
# Tokens a second. A model may think unseen for as long as its call lasts.
OUTPUT_PACE = 100

_OUTPUT_LIMITS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxOutputTokens",
    "maxTokens",
)


class Estimate(NamedTuple):
    input_usd: float
    output_usd: float
    """For a reply of the greatest length."""
    output_limit: int

    @property
    def most(self) -> float:
        return self.input_usd + self.output_usd

    def spent_by(self, call: EndedCall) -> float:
        """Returns what to count for a call whose cost is unknown, wholly or in part."""
        about, parts = call.span.attributes, call.api.reply()
        if "error.type" not in about and not (call.api.finished and parts):
            return self.most  # The reply could not be read, or is still to be fetched.
        said = sum(len(part.text) for part in parts if isinstance(part, Text | Thinking))
        said += sum(len(str(part.input)) for part in parts if isinstance(part, DecodedToolCall))
        guess = max(said / BYTES_PER_TOKEN, (time.time() - call.span.start) * OUTPUT_PACE)
        tokens = max(guess, call.api.usage.get("output_tokens", 0))
        output = self.output_usd * min(1, tokens / self.output_limit)
        return about.get("cost_usd", self.input_usd) + output


async def estimate(
    pricer: Pricer, call: Mapping[str, Any], request: Json, input_tokens: int
) -> Estimate | None:
    """Returns None if the model has no price. `call` names it and its host as a span would."""
    limit, prices = _output_limit(request), list[float]()
    terms = {name: str(request[name])[:20] for name in ("service_tier", "speed") if name in request}
    for output in (0, limit):
        usage = {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output}
        usd = (await pricer.price({**call, **terms, **usage}, time.time())).get("cost_usd")
        if usd is None:
            return None
        prices.append(usd)
    return Estimate(prices[0], prices[1] - prices[0], limit)


def _output_limit(request: Json) -> int:
    inner = member(request, "request") or request  # Gemini CLI's login wraps the request.
    holders = (inner, member(inner, "generationConfig"), member(inner, "inferenceConfig"))
    stated = (holder.get(name) for holder in holders for name in _OUTPUT_LIMITS)
    limits = [limit for limit in stated if isinstance(limit, int) and 0 < limit < 1 << 30]
    return max(limits, default=USUAL_OUTPUT_LIMIT)
