"""Follows each request from its decision to its one line in the record."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ..approvals.authorizer import Authorizer
from ..approvals.decision_log import Decision
from ..approvals.previews import body_size, preview
from ..control.messages import BodySize, Preview
from ..llm.observer import ModelObserver
from ..llm.routes import api_at, api_beside
from ..policy.rules import Request
from ..policy.topic import Topic
from ..record.events import RequestLogged, UpstreamFailed
from ..record.exchange import Exchange
from ..record.schema import InFlight
from ..record.spans import OpenSpan, new_span_id
from ..record.writer import Recorder
from .body_capture import BodyCapture
from .origin import Refusal
from .secrets.scanner import packs_secret
from .transport import Transport
from .upstream_failures import UpstreamFailures

if TYPE_CHECKING:
    from ..llm.tap import LlmTap
    from .mcp.tap import McpTap

# Most requests end sooner, and are never shown as in flight.
ANNOUNCE_AFTER = 0.5
# The loop's timers count whole milliseconds, so one may fire that much early.
_TIMER_SLACK = 0.005
# How often a quiet stream looks whether the record has failed. A busy one looks with each chunk.
WATCH_INTERVAL = 1
# A reason may quote whatever a client or server sent. This leaves room for two host names.
REASON_LIMIT = 800
# A denied request can still be allowed for its retry, so the latest few can still be looked at.
DENIED_KEPT = 256

CLIENT_LEFT = "the client went away"


@dataclass
class RequestTracker:
    """Holds a run's unfinished requests, and what they need in order to be decided and recorded."""

    authorizer: Authorizer
    recorder: Recorder
    parent_span: str
    on_change: Callable[[], None]
    models: ModelObserver
    open: dict[str, "TrackedRequest"] = field(default_factory=dict[str, "TrackedRequest"])
    denied: dict[str, Exchange] = field(default_factory=dict[str, Exchange])
    """Both by their spans' ids."""
    announced: dict["TrackedRequest", InFlight] = field(
        default_factory=dict["TrackedRequest", InFlight]
    )

    failures: UpstreamFailures = field(default_factory=UpstreamFailures)
    unannounced: dict["TrackedRequest", float] = field(
        default_factory=dict["TrackedRequest", float]
    )
    """When each is due to be shown as in flight, oldest first. One timer serves them all."""
    _timer: asyncio.TimerHandle | None = None

    def announce_later(self, tracked: "TrackedRequest") -> None:
        self.unannounced[tracked] = time.monotonic() + ANNOUNCE_AFTER
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(ANNOUNCE_AFTER, self._announce_due)

    def _announce_due(self) -> None:
        self._timer, now = None, time.monotonic()
        for tracked, due in list(self.unannounced.items()):
            if due > now + _TIMER_SLACK:
                self._timer = asyncio.get_running_loop().call_later(due - now, self._announce_due)
                return
            tracked.announce()

    def safe_reason(self, reason: str) -> str:
        return self.recorder.redactor.text(reason)[:REASON_LIMIT]

    def preview(self, span_id: str) -> Preview | None:
        redactor = self.recorder.redactor
        if tracked := self.open.get(span_id):
            shown = preview(tracked.exchange, tracked.outgoing.message(), redactor)
        elif exchange := self.denied.get(span_id):
            shown = preview(exchange, exchange.request, redactor)
        else:
            return None
        if packs_secret(redactor.known, "\n".join(shown["body"]).encode()):
            shown["body"], shown["cut"] = [], True
        return shown

    def body_size(self, span_id: str) -> BodySize | None:
        if tracked := self.open.get(span_id):
            return body_size(tracked.outgoing.outline())
        exchange = self.denied.get(span_id)
        return exchange and body_size(exchange.request)

    def close(self) -> None:
        for tracked in list(self.open.values()):
            tracked.finish("the run ended first")
        self.models.close()


class TrackedRequest:
    """Tracks one request or raw connection, which is denied until a decision says otherwise."""

    def __init__(self, tracker: RequestTracker, request: Request, url: str, protocol: str) -> None:
        """The request must have a new `span_id`."""
        self._tracker = tracker
        self._timer: asyncio.TimerHandle | None = None
        tracker.recorder.redactor.known.refresh()
        cause = request.cause
        parent = cause.span if cause else tracker.parent_span
        span = OpenSpan("network/request", parent, {}, time.time(), request.span_id)
        self._tool_calls = cause.tool_calls if cause else ()
        if cause and cause.by_user:
            span.attributes["by"] = "user"
        elif link := tracker.models.link_request(url, self._tool_calls):
            self._tool_calls = link.chain
            span.parent, span.attributes = link.span, dict(link.attributes)
            cause = cause and cause._replace(tool_calls=link.chain)
            request = replace(request, cause=cause)
        self.request = request
        method = request.method or "TCP"
        self.exchange = Exchange(span, method, url, request.host, request.port, protocol)
        self.exchange.process = cause.process if cause else None
        if request.host in tracker.authorizer.latest_policy.zones:
            self.exchange.to_zone = request.host
        self.api = api_beside(request.method, request.path)
        """The model API that its path suggests, if any."""
        self.exchange.holds_conversation = bool(self.api)
        self.sent, self.received = BodyCapture(), BodyCapture()
        self.outgoing = self.sent
        """What a question about the request is about: its body, or a WebSocket message."""
        self.message: bytes | None = None
        """The WebSocket message that is being decided."""
        self.tap: LlmTap | None = None
        self.mcp: McpTap | None = None
        self.upstream: Transport | None = None
        """The connection that a model's reply comes on."""
        self.finished = False
        self._held: asyncio.Future[Decision] | None = None
        self._since = time.monotonic()
        self.passed = False
        self.is_asking = False
        """Whether it waits for the answer about a topic."""
        self.on_unrecorded: Callable[[str], None] | None = None
        """Must end the request. It is given the cause."""
        self.on_finished: Callable[[], None] | None = None
        self.after_finish: list[Callable[[], None]] = []
        self.on_held: Callable[[], None] | None = None

    @classmethod
    def start_raw(cls, tracker: RequestTracker, request: Request) -> "TrackedRequest":
        request = replace(request, span_id=new_span_id())
        tracked = cls(tracker, request, f"tcp://{request.destination}", "TCP")
        tracked.start()
        return tracked

    def start(self) -> None:
        """Counts the request as open until `finish`, and shows it as in flight if it lasts."""
        self._tracker.announce_later(self)
        self._tracker.open[self.request.span_id] = self

    def look_for_model_calls(self) -> None:
        request, models = self.request, self._tracker.models
        if self.api and (api := api_at(request.method, request.path)):
            from ..llm.tap import LlmTap

            outer_calls = request.cause.tool_calls if request.cause else ()
            coding, self.exchange.request = self.sent.coding, self.sent.outline()
            self.tap = LlmTap(models, api, self.exchange, coding, outer_calls, self._model_call)
            self.tap.pause_reply = self._pause_reply

    def attribute_to(self, tool_calls: tuple[str, ...]) -> None:
        """Names the tool calls behind the request, once its body has shown them."""
        self._tool_calls = tool_calls
        if cause := self.request.cause:
            self.request = replace(self.request, cause=cause._replace(tool_calls=tool_calls))

    def authorize(self) -> bool | None:
        """Returns whether the request passes, or None if it is held: see `wait_for_decision`.

        Both raise `Refusal` for a request that would pass but cannot be recorded.
        """
        decision = self._tracker.authorizer.decide(self.request)
        if isinstance(decision, Decision):
            return self._note(decision)
        self._held = decision
        self.note_held()
        return None

    async def decide_topic(self, topic: Topic) -> Decision:
        """Decides something about an authorized request, asking if need be. A denial is recorded,
        and it is for the caller to raise `RefusalReply` or `Refusal` with its trace."""
        decision = self._tracker.authorizer.decide(replace(self.request, topic=topic))
        if isinstance(decision, Decision):
            return decision
        self.note_held()
        self.is_asking = True
        try:
            return await decision
        finally:
            self.is_asking = False

    def note_held(self) -> None:
        """Readies the request to be looked at, or the WebSocket message that is being decided."""
        if self.message is not None:
            self.outgoing = self.sent.beside(self.message)
        elif self.on_held:
            self.on_held()

    async def wait_for_decision(self) -> bool:
        assert self._held
        decision = await self._held
        self._end_hold()
        return self._note(decision)

    def cut_if_unrecorded(self) -> bool:
        """Ends an authorized request if the record has failed, and returns whether it did."""
        if not (failure := self.passed and self._tracker.recorder.failure):
            return False
        if self.on_unrecorded:
            self.on_unrecorded(failure)
        return True

    def write_ahead(self) -> None:
        """Writes down that the request is about to leave. Raises `Refusal` if that fails."""
        recorder = self._tracker.recorder
        recorder.write_ahead(self.exchange)
        if recorder.failure:
            raise Refusal("record", recorder.failure)

    def refuse(self, error: Exception) -> None:
        """Denies the request for a `Refusal`, or for any other error as a fault in the proxy."""
        if not isinstance(error, Refusal):
            error = Refusal("fault", f"the proxy failed: {error!r}")
        if error.decided:
            self.exchange.trace.pop("rule", None)
            self.exchange.trace.pop("origin", None)
            self._note(Decision("denied", error.decided))
            return
        reason = self._tracker.safe_reason(str(error))
        self._note(self._tracker.authorizer.refuse(self.request, error.guard, reason))

    def responded(self, status: int) -> None:
        self.exchange.status = status
        if summary := self._tracker.announced.get(self):
            summary["status"] = status
            self._tracker.on_change()

    def upstream_failed(self, reason: str) -> str:
        """Records the event, and returns its message."""
        request, reason = self.request, self._tracker.safe_reason(reason)
        message = self.exchange.error = f"{request.destination} failed: {reason}"
        if not self.finished:
            event = UpstreamFailed(msg=message, host=request.host, port=request.port, error=reason)
            self._tracker.recorder.event(event)
            self._tracker.failures.note(request, reason)
        return message

    def finish(self, error: str | None = None) -> None:
        if self.finished:
            return
        self.finished = True
        self.on_unrecorded = self.on_held = None  # Frees the stream before the collector would.
        self._tracker.unannounced.pop(self, None)
        if self._timer:
            self._timer.cancel()
        if self.on_finished:
            self.on_finished()
        if self.tap:
            self.tap.close()
        while self.after_finish:
            self.after_finish.pop()()
        exchange = self.exchange
        if self._held:
            self._end_hold()
            exchange.trace["reason"] = "the request ended while it waited for an answer"
        if self.passed:
            exchange.trace["upstream_ms"] = self._lap()
        if self._tool_calls:
            exchange.trace["inferred_tool_call"] = " → ".join(self._tool_calls)
        exchange.error = exchange.error or error
        if self.mcp:
            self.mcp.close()
            self.mcp = None
        exchange.request, exchange.response = self.sent.message(), self.received.message()
        self._write()

    def _write(self) -> None:
        tracker, exchange = self._tracker, self.exchange
        tracker.open.pop(exchange.span.id, None)
        if exchange.outcome == "denied":
            tracker.denied[exchange.span.id] = replace(exchange, request=self.outgoing.message())
            if len(tracker.denied) > DENIED_KEPT:
                del tracker.denied[next(iter(tracker.denied))]
        tracker.recorder.exchange(exchange)
        if tracker.recorder.keeps(RequestLogged):
            message = f"{exchange.method} {exchange.url} {exchange.status or '-'}"
            tracker.recorder.event(RequestLogged(msg=message, span_id=exchange.span.id))
        tracker.announced.pop(self, None)
        tracker.on_change()

    def _note(self, decision: Decision) -> bool:
        self.exchange.outcome = decision.outcome
        self.exchange.trace.update(decision.trace)
        self.passed = decision.passes
        if self.passed:  # Even the look-up of its host tells the outside something.
            self.write_ahead()
        return self.passed

    def _end_hold(self) -> None:
        if self._held:
            self._held.cancel()
            self._held = None
            self.exchange.trace["held_ms"] = self._lap()

    def _lap(self) -> float:
        since, self._since = self._since, time.monotonic()
        return round((self._since - since) * 1000, 1)

    def _pause_reply(self, paused: bool) -> None:
        if self.upstream:
            self.upstream.pause("decoding", paused)

    def _model_call(self, checkpoint: asyncio.Future[None] | None) -> None:
        """Writes the request's span, which is the parent of the model call's, and stops reading the
        reply until the checkpoint is done."""
        self.announce()
        if checkpoint and (upstream := self.upstream):
            upstream.pause(reason := f"checkpoint {id(checkpoint)}", True)
            checkpoint.add_done_callback(lambda _: upstream.pause(reason, False))

    def announce(self) -> None:
        """Shows the request as in flight, unless it has ended."""
        self._tracker.unannounced.pop(self, None)
        if self.finished or self in self._tracker.announced:
            return
        self._tracker.announced[self] = self._tracker.recorder.in_flight(self.exchange)
        self._tracker.on_change()
        self._watch()

    def _watch(self) -> None:
        if not self.cut_if_unrecorded():
            self._timer = asyncio.get_running_loop().call_later(WATCH_INTERVAL, self._watch)
