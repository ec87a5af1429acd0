"""Holds each model call until the run's budget has room for it, or refuses it as its API would."""

import re
from contextlib import suppress

from ..cost.budget import CostBudget
from ..cost.budget_topics import OverBudget, Uncounted
from ..cost.estimates import BYTES_PER_TOKEN, Estimate, estimate
from ..cost.pricer import Pricer
from ..llm.decoder import ApiDecoder, TooLarge, parse
from ..llm.messages import Json
from ..llm.observer import ModelObserver
from ..llm.routes import api_at, is_billed_otherwise, plain_path
from ..llm.tool_calls import NAME_LIMIT, excerpt
from ..policy.topic import Topic
from ..util.text import escape_controls
from .guards import Check, RefusalReply
from .http.mitm_adapter import http
from .request_log import TrackedRequest

# The start of one, in any encoding that a server's parser may take.
_JSON_OBJECT = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*+\{")


class BudgetGuard:
    def __init__(self, budget: CostBudget, pricer: Pricer, models: ModelObserver) -> None:
        self.budget, self.pricer, self.models = budget, pricer, models

    def __call__(self, tracked: TrackedRequest, request: http.Request) -> Check | None:
        method, path = tracked.request.method, plain_path(tracked.request.path)
        api = api_at(method, path)
        is_wanted = api or is_billed_otherwise(method, path)
        return _BudgetCheck(self, tracked, api) if is_wanted else None


class _BudgetCheck(Check):
    def __init__(
        self, guard: BudgetGuard, tracked: TrackedRequest, api: type[ApiDecoder] | None
    ) -> None:
        self._budget, self._pricer, self._models = guard.budget, guard.pricer, guard.models
        self._tracked, self._api = tracked, api
        self._request: Json = {}
        # Deferred, so that it follows the decoding of the request's last bytes.
        tracked.after_finish.append(lambda: guard.models.defer(self._release))

    async def decide(self, message: bytes | None) -> None:
        api, path, request = self._api, self._tracked.request.path, None
        if api and message is not None and not _JSON_OBJECT.match(message):
            return  # Other services have such paths too.
        with suppress(TooLarge):
            request = parse(message) if api and message else None
        self._request = request or {}
        if api and message and request is not None:
            if api.accepts(request):
                await self._admit_call(api, request, len(message))
            elif request.get("type") == "response.steer":  # It is answered with a further reply.
                await self._admit(None, None)
            elif api.requested_model(request, path):
                await self._admit(None, self._unreadable())
        else:
            await self._admit(None, self._unreadable())

    async def _admit_call(self, api: type[ApiDecoder], request: Json, size: int) -> None:
        budget, where = self._budget, self._tracked.request
        asked = api.requested_model(request, where.path)
        model = self._short(asked) if isinstance(asked, str) else ""
        tokens = size // BYTES_PER_TOKEN + 1
        if api.continues(request):
            tokens += budget.context_tokens.get(model, 0)
        call = {"server.address": where.host, "gen_ai.request.model": model}
        guess = await estimate(self._pricer, call, request, tokens)
        if not (tap := self._tracked.tap) or tap.is_over:
            await self._admit(None, self._unreadable())
        elif guess and model not in budget.answered_by:
            await self._admit(guess, None)
        else:
            name = escape_controls(budget.answered_by.get(model, model)) or "an unnamed model"
            is_broken = self._pricer.has_failed
            why = (
                "Crenel's pricing process failed" if is_broken else f"no price is known for {name}"
            )
            await self._admit(guess, Uncounted(budget, name, why))

    async def _admit(self, guess: Estimate | None, doubt: Uncounted | None) -> None:
        """Returns once the call may go, with its reservation made, or raises `RefusalReply`."""
        budget = self._budget
        while True:
            if budget.is_reached:
                await self._ask(OverBudget(budget))
            elif doubt and doubt.calls not in budget.exempt:
                await self._ask(doubt)
            elif not budget.has_room:
                await budget.wait_for_room(self._tracked.request.span_id)
            else:
                break
        if guess and not self._tracked.finished:
            budget.reserve(self._tracked.request.span_id, guess)

    async def _ask(self, topic: Topic) -> None:
        decision = await self._tracked.decide_topic(topic)
        if decision.passes:
            return
        self._budget.refused(topic.key(self._tracked.request), topic.reason)
        api = self._api or ApiDecoder
        text = f"Crenel refused this model call, which {topic.reason}. Do not try again."
        if self._tracked.exchange.protocol == "WebSocket":
            raise RefusalReply(decision.trace, 400, api.error_event(text, self._request))
        status, headers, body = api.error_response(text)
        fields = tuple((name.encode(), value.encode()) for name, value in headers.items())
        raise RefusalReply(decision.trace, status, body, fields)

    def _unreadable(self) -> Uncounted:
        where = self._tracked.request
        place = escape_controls(self._short(where.host + where.path))
        return Uncounted(self._budget, place, f"Crenel cannot read this call to {place}")

    def _short(self, text: str) -> str:
        return excerpt(text, self._models.recorder.redactor, NAME_LIMIT)

    def _release(self) -> None:
        exchange = self._tracked.exchange
        self._budget.release(exchange.span.id, was_served=exchange.status == 200)
