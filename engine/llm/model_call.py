"""Records one model call, as a span with OpenTelemetry's `gen_ai` attributes."""

from collections.abc import Generator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from . import session_ids
from .conversation.follower import OpenReply
from .decoder import ApiDecoder
from .messages import DecodedToolCall, Json
from .observer import EndedCall, ModelObserver
from .tool_calls import NAME_LIMIT, excerpt
from .turns import ThreadTurn

# Characters of an API's error message.
_ERROR_LIMIT = 300


class ModelCall:
    """Follows one call from its request, whose results end their tool calls, to its span."""

    def __init__(
        self,
        models: ModelObserver,
        api: ApiDecoder,
        exchange: Exchange,
        outer_calls: tuple[str, ...],
        request: Json,
        at: float,
    ) -> None:
        self.api, self.lane = api, request.get("stream_id")
        self._recorder, self._tools, self._outer_calls = models.recorder, models.tools, outer_calls
        self._models, self._exchange = models, exchange
        self._first_output: float | None = None
        self._span = OpenSpan("model/call", exchange.span.id, start=at)
        self._span.attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": api.provider,
            "api": api.name,
            "server.address": exchange.host,
            "server.port": exchange.port,
        }
        self._note(
            "gen_ai.request.model", api.requested_model(request, urlsplit(exchange.url).path)
        )
        if request.get("generate") is False:
            self._span.attributes["warm_up"] = True
        self._reply: OpenReply | None = None
        self._turn: ThreadTurn | None = None
        with self._apart():
            self._reply = models.conversation.asked(api, request, self._span.id, outer_calls, at)
            self._span.attributes |= (
                self._reply.attributes if self._reply else {"purpose": "background"}
            )
            self._note(
                session_ids.ATTRIBUTE, session_ids.session_id(exchange.request.headers, request)
            )
            if self._reply and not outer_calls and exchange.span.attributes.get("by") != "user":
                thread = self._reply.source.thread
                self._turn = models.turns.asked(thread.number, thread.purpose, self._reply.typed)

    def open(self) -> None:
        if meter := self._models.meter:
            meter.began(self._span, self._exchange)
        self._recorder.open_span(self._span)

    def read(self, message: Json, at: float) -> None:
        at = max(at, self._span.start)
        thread = self._reply.source.thread.number if self._reply else 0
        for found in self.api.read(message):
            if isinstance(found, DecodedToolCall):
                tool = self._tools.begin(found, self._span.id, self._outer_calls, at, thread)
                if self._turn:
                    self._models.turns.tool_asked(self._turn, found, tool)
            else:
                tool = self._tools.answer(found, at, thread)
            if self._reply:
                self._reply.tools.append(tool)
        if self.api.finished:  # The agent may send its next request before this one has closed.
            self._record_reply(at)
        if self._first_output is None and self.api.generating:
            self._first_output = at

    def end(self, at: float, error: str | None = None) -> None:
        """Ends the span. The API's own word for an error is preferred to `error`."""
        api, about, at = self.api, self._span.attributes, max(at, self._span.start)
        self._record_reply(at)
        self._note("gen_ai.response.id", api.id)
        self._note("gen_ai.response.model", api.model)
        is_named = api.error and not (error and api.error == "error")
        self._note("error.type", str(api.error) if is_named else error)
        if api.error_message:
            about["error.message"] = excerpt(
                api.error_message, self._recorder.redactor, _ERROR_LIMIT
            )
        if isinstance(api.stop_reason, str):
            about["gen_ai.response.finish_reasons"] = [self._short(api.stop_reason)]
        if self._first_output is not None:
            waited = round(self._first_output - self._span.start, 4)
            about["gen_ai.response.time_to_first_chunk"] = waited
        about |= {f"gen_ai.usage.{name}": count for name, count in api.usage.items()}
        if len(api.iterations) > 1:
            about["gen_ai.usage.iterations"] = [
                each.usage | ({"model": self._short(each.model)} if each.model else {})
                for each in api.iterations
            ]
        for name, value in api.terms.items():
            self._note(name, value)
        if failed := "error.type" in about:
            self._tools.doubt(self._span.id)
        if self._turn:
            with self._apart():
                self._models.turns.ended(self._turn, at, api, about.get("error.type"))
        record = partial(self._recorder.end_span, self._span, at, failed)
        if meter := self._models.meter:
            meter.ended(EndedCall(api, self._span, record))
        else:
            record()

    def _record_reply(self, at: float) -> None:
        if self._reply:
            with self._apart():
                self._models.conversation.answered(self._reply, at)

    @contextmanager
    def _apart(self) -> Generator[None]:
        """Keeps a fault in the conversation from ending the call, whose usage must still count."""
        try:
            yield
        except Exception as error:
            self._models.note_fault(self._exchange, error)

    def _note(self, name: str, value: object) -> None:
        if isinstance(value, str):
            self._span.attributes[name] = self._short(value)

    def _short(self, text: str) -> str:
        return excerpt(text, self._recorder.redactor, NAME_LIMIT)
