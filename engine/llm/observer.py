"""Records a run's model calls, and links processes and requests to the tool calls behind them.

A call is a span with OpenTelemetry's `gen_ai` attributes.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

from ..record.events import ModelUndecoded
from ..record.exchange import Exchange
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from . import session_ids
from .conversation.follower import ConversationFollower, OpenReply
from .decoder import ApiDecoder, TooLarge
from .framing import Budget
from .matching import launch_of, page_of, runs_among_others, runs_exactly
from .messages import DecodedToolCall, Json
from .tool_calls import NAME_LIMIT, ToolCalls, ToolListener, excerpt, label
from .turns import ThreadTurn, Turns

# Characters of an API's error message.
_ERROR_LIMIT = 300


@dataclass(frozen=True, slots=True)
class ToolCallMatch:
    """Names the tool call that is inferred to be behind a process or a request."""

    span: str
    chain: tuple[str, ...]
    """The tool calls, outermost first, for a `Cause`."""
    evidence: str

    @property
    def attributes(self) -> dict[str, str]:
        return {"link": "inferred", "link_evidence": self.evidence}


@dataclass(frozen=True, slots=True)
class EndedCall:
    """Describes a model call whose span is still to be written."""

    api: ApiDecoder
    span: OpenSpan
    record: Callable[[], None]
    """Writes the span."""


class CallMeter(Protocol):
    """Adds to the span of each model call, and must then record it."""

    def began(self, span: OpenSpan, exchange: Exchange) -> None: ...

    def ended(self, call: EndedCall) -> None: ...


class ModelObserver:
    """Finds the tool call behind a process or request, unless two fit. It catches up on decoding
    first, so a call that the agent has been sent is known even while its stream goes on."""

    def __init__(self, recorder: Recorder, listener: ToolListener | None = None) -> None:
        self.recorder = recorder
        self.tools = ToolCalls(recorder, listener)
        self.conversation = ConversationFollower(recorder, self.tools)
        self.turns = Turns(recorder.redactor)
        self.budget = Budget()
        self.meter: CallMeter | None = None
        self._deferred: deque[Callable[[], None]] = deque()

    def defer(self, step: Callable[[], None]) -> None:
        """Puts a step of decoding off until the bytes have been sent on. It never outlasts a turn
        of the loop, so no more is held than one turn has read."""
        if not self._deferred:
            asyncio.get_running_loop().call_soon(self._catch_up)
        self._deferred.append(step)

    def link_process(
        self, argv: Sequence[str], at: float, outer_calls: tuple[str, ...]
    ) -> ToolCallMatch | None:
        """Returns the tool call that started a process. `outer_calls` are the parent process's, so
        what one tool call has started is never given to its sibling."""
        self._catch_up()
        if not (tools := [tool for tool in self.tools.open_at(at, outer_calls) if tool.commands]):
            return None
        launch = launch_of(argv)
        for runs in (runs_exactly, runs_among_others):
            found = {tool: each for tool in tools for each in tool.commands if runs(launch, each)}
            if len(found) > 1:
                break
            for tool, command in found.items():
                shown = label(tool.name, command.text, self.recorder.redactor)
                tool.links.add(shown)
                return ToolCallMatch(tool.span.id, (*outer_calls, shown), "command")
        return None

    def link_request(self, url: str, outer_calls: tuple[str, ...]) -> ToolCallMatch | None:
        self._catch_up()
        if not self.tools.waiting:
            return None
        fetches = [tool for tool in self.tools.open_at(time.time(), outer_calls) if tool.page]
        match [tool for tool in fetches if tool.page == page_of(url)]:
            case [tool]:
                return ToolCallMatch(tool.span.id, (*outer_calls, tool.label), "url")
            case _:
                return None

    def note_fault(self, exchange: Exchange, error: Exception) -> None:
        """Records that decoding failed. Only `TooLarge` is quoted: others might hold traffic."""
        reason = str(error) if isinstance(error, TooLarge) else "its shape is unknown"
        message = f"a model call to {exchange.host} was not fully decoded: {reason}"
        event = ModelUndecoded(
            msg=message, reason=reason, error=type(error).__name__, span_id=exchange.span.id
        )
        self.recorder.event(event)

    def close(self) -> None:
        self._catch_up()
        self.conversation.close()
        self.tools.close()

    def _catch_up(self) -> None:
        while self._deferred:
            self._deferred.popleft()()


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
