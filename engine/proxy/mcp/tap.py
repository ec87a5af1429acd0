"""Finds the MCP messages in one request and its response. A fault here never harms the traffic."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote, urljoin, urlsplit

import orjson

from ...llm.bodies import BodyDecoder
from ...llm.framing import Budget
from ...llm.messages import Json
from ...record.events import McpUndecoded
from ...record.writer import Recorder
from ...util.decompress import CODINGS
from ...util.patterns import lazy_pattern
from ..guards import RefusalReply
from ..http import headers
from ..http.error_responses import denial
from ..http.mitm_adapter import http
from ..http.streams import DownstreamStream
from ..request_log import CLIENT_LEFT, TrackedRequest
from .calls import OPEN_LIMIT, TOOLS_CALL, McpCall, McpCalls, McpSession

# An HTTP+SSE stream names the URL for its requests within this many bytes.
ENDPOINT_WITHIN = 4096
# Refusals that wait for the end of an event that the server has begun.
INTERJECTIONS_WAITING = 64

_ENDPOINT = lazy_pattern(
    rb"^event: ?endpoint\n(?:\w+:.*\n)*?data: ?(.+)\n"
    rb"|^data: ?(.+)\n(?:\w+:.*\n)*?event: ?endpoint\n",
    re.MULTILINE,
)
_EVENT_ENDS = (b"\n\n", b"\r\r", b"\n\r\n")


@dataclass
class RunMcp:
    """Holds what the taps of a run share."""

    calls: McpCalls
    recorder: Recorder
    budget: Budget = field(default_factory=Budget)
    streams: dict[McpSession, "McpTap"] = field(default_factory=dict[McpSession, "McpTap"])
    """The open streams of the HTTP+SSE transport, by the URL that each has named."""


class McpTap:
    def __init__(self, run: RunMcp, tracked: TrackedRequest, request: http.Request) -> None:
        self._run, self._tracked = run, tracked
        self._session = session = _session_at(tracked, tracked.exchange.url)
        self._stream = run.streams.get(session)
        """Where the response comes, if this is a request of the HTTP+SSE transport."""
        named = b"".join(headers.values(request, b"mcp-session-id")).decode("latin-1")
        if not self._stream:
            self._session = session._replace(name=named or tracked.exchange.span.id)
        self._is_resumable = bool(named)
        self._seeks_endpoint = not named and request.data.method == b"GET"
        self.calls: list[McpCall] = []
        self._request: BodyDecoder | None = None
        self._response: BodyDecoder | None = None
        self._is_batch = self._is_sse = self._is_over = False
        self._client: DownstreamStream | None = None
        """Is set while the response is a stream that can take more events."""
        self._tail = b""
        self._waiting: list[bytes] = []

    def sent(self, data: bytes) -> None:
        self._attempt(lambda: self._read_request(data))

    def sent_all(self) -> None:
        self._attempt(lambda: self._requested([self._request and self._request.end()]))

    def responded(self, response: http.Response, client: DownstreamStream) -> None:
        coding = self._tracked.received.coding
        kind = b"".join(headers.values(response, b"content-type")).lower()
        self._is_sse = response.status_code == 200 and kind.startswith(b"text/event-stream")
        self._seeks_endpoint &= self._is_sse
        listens = self._is_sse and self._tracked.request.method == "GET"
        if listens or (self.calls and response.status_code == 200):
            self._response = BodyDecoder(self._run.budget, coding, many=self._is_batch)
        if coding in (b"", b"identity") and not headers.values(response, b"content-length"):
            self._client = client

    def received(self, data: bytes) -> None:
        self._attempt(lambda: self._read_response(data))

    def tool_error(self) -> RefusalReply | None:
        """Words the denial of a request as a tool error, which an agent shows to its model.

        Returns None unless the request is one call, whose answer has a way to the client.
        """
        if self._is_batch or len(self.calls) != 1 or (call := self.calls[0]).id is None:
            return None
        trace = self._tracked.exchange.trace
        text = denial(f"this call to {self._session.destination}", trace)
        content = [{"type": "text", "text": text.rstrip()}]
        result = {"resultType": "complete", "content": content, "isError": True}
        response = orjson.dumps({"jsonrpc": "2.0", "id": call.id, "result": result})
        if self._stream and not self._stream._interject(response):
            return None
        self._run.calls.end(call)
        return (
            RefusalReply(trace, 202, b"", ())
            if self._stream
            else RefusalReply(trace, 200, response)
        )

    def close(self) -> None:
        self._attempt(lambda: self._answered([self._response and self._response.end()]))
        exchange, calls = self._tracked.exchange, self._run.calls
        status = exchange.status or 0
        goes_on = (self._stream and 200 <= status < 300) or (self._is_resumable and self._is_sse)
        for call in () if goes_on else self.calls:
            if status >= 300:
                calls.end(call, "error", error=exchange.error or f"HTTP {status}")
            else:
                calls.end(call, error=exchange.error)
        if self._run.streams.get(self._session) is self:
            del self._run.streams[self._session]
            calls.end_session(self._session)
        if self._is_sse and exchange.method == "GET" and exchange.error == CLIENT_LEFT:
            exchange.error = None  # That is how a stream which only listens ends.
        self._client = None
        self._stop()

    def _read_request(self, data: bytes) -> None:
        if not self._request:
            is_packed = (coding := self._tracked.sent.coding) in CODINGS
            if not is_packed and not (data := data.lstrip()):
                return
            self._is_batch = is_packed or data.startswith(b"[")
            self._request = BodyDecoder(self._run.budget, coding, many=self._is_batch)
        self._requested(self._request.feed(data))

    def _requested(self, messages: Iterable[Json | None]) -> None:
        for message in filter(None, messages):
            if (method := message.get("method")) == TOOLS_CALL:
                self.calls.append(self._run.calls.begin(self._tracked, self._session, message))
                del self.calls[:-OPEN_LIMIT]
            elif method == "notifications/cancelled":
                self._run.calls.cancel(self._session, message)

    def _read_response(self, data: bytes) -> None:
        self._tail = (self._tail + data[-3:])[-3:]
        self._send_waiting()
        if self._seeks_endpoint:
            self._look_for_endpoint()
        if self._response:
            self._answered(self._response.feed(data))

    def _answered(self, messages: Iterable[Json | None]) -> None:
        for message in filter(None, messages):
            self._run.calls.answer(self._session, message)

    def _look_for_endpoint(self) -> None:
        received = self._tracked.received
        start = received.message().head[:ENDPOINT_WITHIN].replace(b"\r\n", b"\n")
        if found := _ENDPOINT.search(start.replace(b"\r", b"\n")):
            url = urljoin(self._tracked.exchange.url, (found[1] or found[2]).decode().strip())
            self._session, self._seeks_endpoint = _session_at(self._tracked, url), False
            self._run.streams[self._session] = self
        elif received.size >= ENDPOINT_WITHIN:
            self._stop()

    def _interject(self, message: bytes) -> bool:
        """Puts a message between the events of this stream. Returns whether it can."""
        if not self._client or self._client.congested:
            return False
        if len(self._waiting) >= INTERJECTIONS_WAITING:
            return False
        self._waiting.append(b"event: message\ndata: " + message + b"\n\n")
        self._send_waiting()
        return True

    def _send_waiting(self) -> None:
        if self._client and self._waiting and self._tail.endswith(_EVENT_ENDS):
            self._client.data(b"".join(self._waiting))
            self._waiting.clear()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            if not self._is_over:
                step()
        except Exception as error:  # Its text might hold traffic.
            self._stop()
            exchange = self._tracked.exchange
            message = f"a message to or from {exchange.host} could not be read as MCP"
            self._run.recorder.event(
                McpUndecoded(msg=message, error=type(error).__name__, span_id=exchange.span.id)
            )

    def _stop(self) -> None:
        self._is_over, self._client = True, None
        for decoder in filter(None, (self._request, self._response)):
            decoder.release()


def _session_at(tracked: TrackedRequest, url: str) -> McpSession:
    parts = urlsplit(url)
    return McpSession(tracked.request.destination, unquote(f"{parts.path}?{parts.query}"))
