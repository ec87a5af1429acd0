"""Takes one HTTP request through its decision to the server, and the response back.

Whatever reads or changes traffic belongs in `_send_head`, `_request_part`, `_response_head` and
`_response_part`. Nothing reaches the first of these before the request has been authorized, and
nothing goes to the server before its `Hold`, if it has one, has decided.
"""

import asyncio
import time

from ..policy.rules import Request
from ..record.spans import new_span_id
from ..util.text import escape_controls
from . import tcp_relay
from .context import ConnectionContext
from .credentials import reflected_secrets
from .guards import Check, RefusalReply
from .hold import Hold
from .http import error_responses, headers, localhost
from .http import mitm_adapter as mitm
from .http.connection import HttpConnection
from .http.mitm_adapter import http
from .http.streams import DownstreamStream, UpstreamStream
from .mcp.guard import METHOD_WITHIN
from .origin import Origin, Refusal
from .request_log import CLIENT_LEFT, TrackedRequest
from .rewriter import chained
from .substitution import Substitution
from .tls import describe
from .upload import Upload
from .upstream_proxy import describe_refusal

# A client that stops sending this soon after its request has half-closed. Later, it has given up.
HALF_CLOSE_WINDOW = 0.5

type RequestPart = mitm.RequestData | mitm.RequestTrailers | mitm.RequestEndOfMessage
type ResponsePart = mitm.ResponseData | mitm.ResponseTrailers | mitm.ResponseEndOfMessage
# Tuples, since `match` takes several times as long as `isinstance` does with one.
_REQUEST_PARTS = (mitm.RequestEndOfMessage, mitm.RequestData, mitm.RequestTrailers)
_RESPONSE_PARTS = (mitm.ResponseData, mitm.ResponseEndOfMessage, mitm.ResponseTrailers)


class HttpFlow:
    def __init__(
        self, context: ConnectionContext, head: mitm.RequestHeaders, target: Origin
    ) -> None:
        self._context = context
        self._target = target
        self._request = request = head.request
        self._has_body = not head.end_stream
        self._repeatable = headers.is_repeatable(request, self._has_body)
        self._client = DownstreamStream(context.connection, head)
        self._server = UpstreamStream()
        self._task: asyncio.Task[None] | None = None
        self._over = False
        self._request_done_at = 0.0
        method = request.data.method.decode(errors="replace")
        path = request.data.path.decode(errors="backslashreplace")
        rule_path = path.partition("?")[0]
        self._tracked = TrackedRequest(
            context.proxy.tracker,
            Request(
                target.host, target.port, "http", method, rule_path, context.cause, new_span_id()
            ),
            f"{target.scheme}://{target.authority}{path}",
            "HTTP/2" if context.connection.http2 else "HTTP/1.1",
        )
        self._tracked.sent.begin(request.data.headers.fields)
        self._tracked.sent.whole = not self._has_body
        self._tracked.on_held = self._invite_body
        self._tracked.look_for_model_calls()
        self._tracked.on_unrecorded = lambda cause: self._stop(Refusal("record", cause))
        self._api = self._tracked.api
        self._secrets = Substitution(
            context.proxy, self._tracked, target, for_model=bool(self._api)
        )
        self._injector = self._secrets.injector
        self._masker: reflected_secrets.ResponseMasker | None = None
        self._checks: list[Check] = []
        self._hold: Hold | None = None
        self._upload: Upload | None = None
        """Is set while the body passes through the hold."""

    def start(self, head: mitm.RequestHeaders) -> None:
        self._tracked.start()
        self._context.connection.streams[head.stream_id] = self
        self.dispatch(head)

    def handle(self, event: mitm.HttpEvent) -> None:
        if self._tracked.cut_if_unrecorded() and isinstance(
            event, mitm.ResponseHeaders | reflected_secrets.BodyEvent
        ):
            return
        if self._masker and isinstance(event, reflected_secrets.BodyEvent):
            self._masker.put(event)
        else:
            self.dispatch(event)

    def dispatch(self, event: mitm.HttpEvent) -> None:
        try:
            if isinstance(event, _RESPONSE_PARTS):
                self._response_part(event)
            elif isinstance(event, _REQUEST_PARTS):
                self._request_part(event)
            elif isinstance(event, mitm.RequestHeaders):
                self._begin()
            elif isinstance(event, mitm.ResponseHeaders):
                self._response_head(event.response, event.end_stream)
            elif isinstance(event, mitm.ResponseProtocolError):
                self._server_failed(event.message)
            else:
                self._finish(None if self._client.response_done else CLIENT_LEFT)
        except Exception as error:
            self._stop(error)

    def apply_backpressure(self) -> None:
        self._client.throttle(
            self._server.congested or bool(self._upload and self._upload.congested)
        )
        congested = self._client.congested
        self._server.throttle(self._masker.throttle(congested) if self._masker else congested)

    def outlives_input(self) -> bool:
        is_cleared = self._tracked.passed and not self._tracked.is_asking
        waiting = is_cleared and self._client.request_done and not self._client.response_started
        return waiting and time.monotonic() - self._request_done_at < HALF_CLOSE_WINDOW

    def _begin(self) -> None:
        if self._injector:
            self._injector.inspect_head(self._request)
        headers.restore_name(self._request, self._target, self._context.proxy.resolver.name_of)
        # A zone is one server whatever `Host` says, and no secret is sent to it without TLS.
        any_host = self._context.proxy.dialler.is_zone(self._target) and not self._target.tls
        headers.check(self._request, self._target, self._context.server_name, any_host=any_host)
        headers.address(self._request, self._target)
        proxy, tracked = self._context.proxy, self._tracked
        passes = tracked.authorize()
        for guard in () if passes is False else proxy.guards:
            if check := guard(tracked, self._request):
                self._checks.append(check)
        self._hold = hold = Hold.if_needed(
            proxy.secrets, tracked, self._request, self._checks, self._api, self.apply_backpressure
        )
        self._upload = hold and hold.upload
        ready = passes and not hold and not (self._injector and self._injector.stale)
        if passes is False:
            self._deny()
        elif ready and (
            connection := self._context.pool.take(self._target, repeatable=self._repeatable)
        ):
            self._send_head(connection)
        else:
            self._task = self._context.proxy.spawn(self._connect_upstream(held=passes is None))

    async def _connect_upstream(self, *, held: bool = False, any_version: bool = False) -> None:
        """Sends a request that must first wait: for an approval, a secret or a new connection."""
        pool = self._context.pool
        try:
            if held and not await self._tracked.wait_for_decision():
                self._deny()
                return
            hold = self._hold
            if hold and not hold.is_decided:
                held = True
                await self._decide(hold)
            if self._injector:
                await self._injector.renew()
            connection = pool.take(self._target, repeatable=False) if held else None
            connection = connection or await pool.open(
                self._target, any_version=any_version, repeatable=self._repeatable
            )
            self._send_head(connection)
        except OSError as error:
            self._fail(describe(error))
        except Exception as error:
            self._stop(error)
        else:
            await self._send_held_body()

    async def _send_held_body(self) -> None:
        try:
            if self._hold and self._upload:
                await self._hold.stream(self._send_data)
                self._close_upload()
                self._send_end()
        except Exception as error:
            self._stop(error)

    def _hold_rest_of_body(self) -> None:
        """Has the rest of a body searched, if the first secret has turned up since its head."""
        proxy = self._context.proxy
        proxy.secrets.known.refresh()
        if proxy.secrets.known:
            self._hold = hold = Hold.if_needed(
                proxy.secrets, self._tracked, self._request, (), None, self.apply_backpressure
            )
            assert hold
            self._upload, hold.is_decided = hold.upload, True
            if self._server.connection:
                self._task = proxy.spawn(self._send_held_body())

    async def _decide(self, hold: Hold) -> None:
        whole = bool(self._checks or (self._injector and self._injector.needs_body))
        if hold.upload and (whole or self._api):
            self._invite_body()
        self._secrets.body = await hold.decide(whole=whole)

    def _send_head(self, connection: HttpConnection) -> None:
        if self._tracked.cut_if_unrecorded():
            return
        request, target = self._request, self._target
        if connection.http2 or request.is_http2:
            self._invite_body()  # mitmproxy drops HTTP/2's interim responses.
        request = self._secrets.outbound(request)
        if self._repeatable and (kept := headers.kept_alive(request)):
            request, self._client.must_close = kept, True
        if self._context.proxy.dialler.wants_localhost(target):
            request = localhost.addressed(request, target)
        if not (target.tls or connection.http2) and (
            proxy := self._context.proxy.dialler.proxy_for(target)
        ):
            request = headers.via(proxy, request, target)
        self._server.open(connection, self, request, self._has_body)
        if tap := self._tracked.tap:
            self._tracked.upstream = connection.transport
            tap.forwarded()
        if self._has_body:
            self.apply_backpressure()

    def _invite_body(self) -> None:
        """Answers `Expect: 100-continue` in the server's place, unless the server has the head."""
        if not self._server.connection and headers.values(self._request, b"expect"):
            headers.remove(self._request, b"expect")
            self._client.interim(error_responses.bare(100))

    def _request_part(self, event: RequestPart) -> None:
        tracked = self._tracked
        if isinstance(event, mitm.RequestData):
            if self._injector:
                self._injector.inspect_body(event.data)
            if not tracked.mcp and tracked.sent.size < METHOD_WITHIN:
                self._context.proxy.mcp.look_at_body(tracked, self._request, event.data)
            if tracked.mcp:
                tracked.mcp.sent(event.data)
            tracked.sent.feed(event.data)
            if not (self._hold or self._server.closed):
                self._hold_rest_of_body()
            (self._upload.data if self._upload else self._send_data)(event.data)
            self.apply_backpressure()
        elif isinstance(event, mitm.RequestTrailers):
            (known := self._context.proxy.secrets.known).refresh()
            if not known.find(bytes(event.trailers)):
                self._server.trailers(event.trailers)
        else:
            tracked.sent.whole = True
            if tracked.mcp:
                tracked.mcp.sent_all()
            self._client.request_done, self._request_done_at = True, time.monotonic()
            (self._upload.end if self._upload else self._send_end)()

    def _send_data(self, data: bytes) -> None:
        self._server.data(data)
        if tap := self._tracked.tap:
            tap.sent(data)
        if self._upload:
            self.apply_backpressure()

    def _send_end(self) -> None:
        self._server.end()
        if tap := self._tracked.tap:
            tap.sent_all()
        if self._client.response_done:
            self._finish()

    def _response_head(self, response: http.Response, bodiless: bool) -> None:
        status = response.status_code
        if status == 401 and self._resend():
            return
        try:
            headers.check_response(response)
            self._masker = self._secrets.masker(self._request, response, self) or self._masker
        except ValueError as error:
            self._fail(f"its response is malformed: {error}")
            return
        if mitm.is_interim(status):
            self._client.interim(response)
        elif status == 101 and not (
            self._client.request_done and headers.values(self._request, b"upgrade")
        ):
            self._fail("it switched protocols unasked")
        elif status == 407 and self._context.proxy.dialler.proxy_for(self._target):
            self._fail(describe_refusal(status))
        else:
            self._respond(response, bodiless)

    def _respond(self, response: http.Response, bodiless: bool) -> None:
        self._secrets.body = None
        if self._context.proxy.dialler.wants_localhost(self._target):
            localhost.restore_redirect(response, self._target)
        self._tracked.received.begin(response.data.headers.fields)
        self._tracked.responded(response.status_code)
        self._context.proxy.refused_logins.note(self._target, self._request, response.status_code)
        self._client.head(response, bodiless)
        if tap := self._tracked.tap:
            tap.responded(response.status_code, self._tracked.received.coding)
        if mcp := self._tracked.mcp:
            mcp.responded(response, self._client)

    def _response_part(self, event: ResponsePart) -> None:
        if isinstance(event, mitm.ResponseData):
            self._tracked.received.feed(event.data)
            self._client.data(event.data)
            if tap := self._tracked.tap:
                tap.received(event.data)
            if mcp := self._tracked.mcp:
                mcp.received(event.data)
            self.apply_backpressure()
        elif isinstance(event, mitm.ResponseTrailers):
            self._client.trailers(event.trailers)
        elif self._tracked.exchange.status == 101:
            self._upgrade()
        elif self._client.response_started:  # An interim response has an end too.
            self._server.response_done = True
            self._client.end(unclean_eof=self._server.unclean_eof)
            if self._client.request_done and not self._upload:
                self._finish()

    def _upgrade(self) -> None:
        from .websocket import Interjections, OutboundMessages

        assert self._server.connection
        self._over = True
        tracked, secrets = self._tracked, self._context.proxy.secrets
        outbound = None
        if b"websocket" in map(bytes.lower, headers.values(self._request, b"upgrade")):
            tracked.exchange.protocol = "WebSocket"
            outbound = OutboundMessages(secrets, tracked, self._api, self._checks)
        server, rewriter = self._server.connection.detach(), self._secrets.after_upgrade()
        if outbound and self._checks:
            rewriter = chained(rewriter, Interjections()) if rewriter else Interjections()
        tcp_relay.join(self._context.connection.detach(), server, tracked, rewriter, outbound)

    def _server_failed(self, reason: str) -> None:
        if self._client.response_done:
            self._finish()
        elif (
            self._repeatable
            and not self._client.response_started
            and (self._server.reused or self._server.unnamed_protocol)
        ):
            self._retry()
        else:
            self._fail(reason.replace("reset by client", "reset"))

    def _retry(self) -> None:
        """Sends the request again on a new connection. This happens once at most."""
        failed, self._server, self._repeatable = self._server, UpstreamStream(), False
        self._task = self._context.proxy.spawn(
            self._connect_upstream(any_version=failed.unnamed_protocol)
        )
        self._server.end()
        failed.close()

    def _resend(self) -> bool:
        """Sends a request once more, with a renewed secret, if all of it is still at hand."""
        if (body := self._secrets.body_to_resend()) is None or self._upload:
            return False
        refused, self._server = self._server, UpstreamStream()
        self._server.data(body)
        self._server.end()
        self._task = self._context.proxy.spawn(self._connect_upstream())
        refused.close()
        return True

    def _fail(self, reason: str) -> None:
        self._reply(502, f"Crenel: {escape_controls(self._tracked.upstream_failed(reason))}\n")

    def _stop(self, error: Exception) -> None:
        """Ends the request after a `Refusal`, or after a fault in the proxy, which denies too."""
        if self._server.connection and not isinstance(error, Refusal):
            self._fail(f"the proxy failed: {error!r}")
        else:
            self._tracked.refuse(error)
            self._deny(error if isinstance(error, RefusalReply) else None)

    def _deny(self, reply: RefusalReply | None = None) -> None:
        tracked = self._tracked
        if tracked.mcp and not (reply or self._client.response_started):
            reply = tracked.mcp.tool_error()
        if reply:
            head = error_responses.with_body(reply.status, reply.body, *reply.headers)
            self._answer(head, reply.body)
        else:
            text = error_responses.denial(tracked.request.destination, tracked.exchange.trace)
            self._reply(403, text)

    def _reply(self, status: int, text: str) -> None:
        self._answer(*error_responses.explain(self._request, status, text))

    def _answer(self, response: http.Response, body: bytes) -> None:
        """Responds in the server's place."""
        if self._client.response_started:
            self._finish()
            return
        self._tracked.received.begin(response.data.headers.fields)
        self._tracked.received.feed(body)
        self._tracked.responded(response.status_code)
        self._leave_server()
        self._client.reply(response, body)
        if self._client.uploading and not self._over:
            self.apply_backpressure()  # The rest is read, for the record, and goes nowhere.
        else:
            self._finish()

    def _finish(self, error: str | None = None) -> None:
        if self._over:
            return
        self._over = True
        if len(self._context.proxy.tracker.open) == 1:
            # No other write could share the turn, so the client need not wait for the record.
            self._context.connection.transport.flush()
        if self._has_body and (secrets := self._context.proxy.secrets).known:
            secrets.keep_out_of_record(self._tracked.sent)
        self._tracked.finish(error)
        self._leave_server()
        self._client.close()

    def _leave_server(self) -> None:
        if self._task:
            self._task.cancel()
        if self._masker:
            self._masker.close()
        self._close_upload()
        self._hold = None
        self._server.close()

    def _close_upload(self) -> None:
        if self._upload:
            self._upload.close()
            self._upload = None
