"""Records one model call, as a span with OpenTelemetry's `gen_ai` attributes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from .buffer import Json
from .decoder import ApiDecoder, DecodedToolCall
from .excerpts import NAME_LIMIT, excerpt
from .tool_calls import ToolCalls


@dataclass(frozen=True, slots=True)
class CallContext:
    """Describes the request or WebSocket that model calls travel on."""

    recorder: Recorder
    tools: ToolCalls
    exchange: Exchange
    outer_calls: tuple[str, ...]
    on_call: Callable[[asyncio.Future[None] | None], None]
    """Puts the request's span in the record, and holds the reply until a checkpoint is done."""


class ModelCall:
    def __init__(self, context: CallContext, api: ApiDecoder, request: Json, at: float) -> None:
        self._context, self.api = context, api
        self._first_output: float | None = None
        context.tools.answer(api.results(request), at)
        context.tools.supersede_doubtful(at)
        context.on_call(context.tools.checkpoint())
        exchange = context.exchange
        self._span = OpenSpan("model/call", exchange.span.id, start=at)
        self._span.attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": api.provider,
            "api": api.name,
            "server.address": exchange.host,
            "server.port": exchange.port,
        }
        self._note("gen_ai.request.model", request.get("model"))
        if request.get("generate") is False:
            self._span.attributes["warm_up"] = True
        context.recorder.open_span(self._span)

    def read(self, message: Json, at: float) -> None:
        at = max(at, self._span.start)
        for found in self.api.read(message):
            if isinstance(found, DecodedToolCall):
                self._context.tools.begin(found, self._span.id, self._context.outer_calls, at)
            else:
                self._context.tools.answer([found], at)
        if self._first_output is None and self.api.generating:
            self._first_output = at

    def end(self, at: float, error: str | None = None) -> None:
        """Ends the span. The API's own word for an error is preferred to `error`."""
        api, about, at = self.api, self._span.attributes, max(at, self._span.start)
        self._note("gen_ai.response.id", api.id)
        self._note("gen_ai.response.model", api.model)
        self._note("error.type", str(api.error) if api.error else error)
        if isinstance(api.stop_reason, str):
            about["gen_ai.response.finish_reasons"] = [self._short(api.stop_reason)]
        if self._first_output is not None:
            waited = round(self._first_output - self._span.start, 4)
            about["gen_ai.response.time_to_first_chunk"] = waited
        about |= {f"gen_ai.usage.{name}": count for name, count in api.usage.items()}
        if failed := "error.type" in about:
            self._context.tools.doubt(self._span.id)
        self._context.recorder.end_span(self._span, at, failed)

    def _note(self, name: str, value: object) -> None:
        if isinstance(value, str):
            self._span.attributes[name] = self._short(value)

    def _short(self, text: str) -> str:
        return excerpt(text, self._context.recorder.redactor, NAME_LIMIT)
