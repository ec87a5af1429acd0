"""Records one model call, as a span with OpenTelemetry's `gen_ai` attributes."""

from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from .decoder import ApiDecoder, DecodedToolCall, Json
from .observer import ModelObserver
from .tool_calls import NAME_LIMIT, excerpt


class ModelCall:
    def __init__(
        self,
        models: ModelObserver,
        api: ApiDecoder,
        exchange: Exchange,
        outer_calls: tuple[str, ...],
        request: Json,
        at: float,
    ) -> None:
        self.api = api
        self._recorder, self._tools, self._outer_calls = models.recorder, models.tools, outer_calls
        self._first_output: float | None = None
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
        self._recorder.open_span(self._span)

    def read(self, message: Json, at: float) -> None:
        at = max(at, self._span.start)
        for found in self.api.read(message):
            if isinstance(found, DecodedToolCall):
                self._tools.begin(found, self._span.id, self._outer_calls, at)
            else:
                self._tools.answer([found], at)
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
            self._tools.doubt(self._span.id)
        self._recorder.end_span(self._span, at, failed)

    def _note(self, name: str, value: object) -> None:
        if isinstance(value, str):
            self._span.attributes[name] = self._short(value)

    def _short(self, text: str) -> str:
        return excerpt(text, self._recorder.redactor, NAME_LIMIT)
