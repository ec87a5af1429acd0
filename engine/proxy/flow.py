"""One HTTP request: its decision, its way to the server, and the response's way back.

Whatever reads or changes traffic belongs in `_send_head`, `_request_part`, `_response_head` and
`_response_part`. Nothing reaches the first of these before the gate has passed the request.
"""

import asyncio
import time

import mitmproxy.proxy.layers.http._events as ev
from mitmproxy import http
from mitmproxy.proxy.layers.http._base import HttpEvent

from ..policy.request import Request
from ..util.text import escape_controls
from . import tcp_relay
from .connection_context import ConnectionContext
from .credentials import reflected_secrets, response_masker
from .credentials.injector import CredentialInjector
from .http import error_responses, headers
from .http.connection import HttpConnection
from .http.mitm_layers import is_interim
from .http.streams import DownstreamStream, UpstreamStream
from .origin import Origin, Refusal
from .request_log import TrackedRequest
from .tls import describe
from .upstream_proxy import turned_away

# A client that stops sending this soon after its request has half-closed. Later, it has given up.
HALF_CLOSE_WINDOW = 0.5

type RequestPart = ev.RequestData | ev.RequestTrailers | ev.RequestEndOfMessage
type ResponsePart = ev.ResponseData | ev.ResponseTrailers | ev.ResponseEndOfMessage


class HttpFlow:
    def __init__(self, caller: ConnectionContext, head: ev.RequestHeaders, target: Origin) -> None:
        self._caller = caller
        self._target = target
        self._request = request = head.request
        self._has_body = not head.end_stream
        self._repeatable = headers.is_repeatable(request, self._has_body)
        self._client = DownstreamStream(caller.peer, head)
        self._server = UpstreamStream()
        self._task: asyncio.Task[None] | None = None
        self._over = False
        self._asked_at = 0.0
        method = request.data.method.decode(errors="replace")
        path = request.data.path.decode(errors="backslashreplace")
        self._entry = TrackedRequest(
            caller.services.ledger,
            Request(target.host, target.port, "http", method, path.partition("?")[0], caller.cause),
            f"{target.scheme}://{target.authority}{path}",
            "HTTP/2" if caller.peer.http2 else "HTTP/1.1",
        )
        self._entry.sent.begin(request.data.headers.fields)
        self._entry.look_for_model_calls(request)
        self._entry.on_unrecorded = lambda cause: self._stop(Refusal("record", cause))
        run_credentials = caller.services.run_credentials
        self._injector = run_credentials and CredentialInjector(
            run_credentials, self._entry, target, caller.services.dialler
        )
        self._masks = self._injector and self._injector.masks
        self._masker: response_masker.ResponseMasker | None = None
        caller.peer.streams[head.stream_id] = self

    def handle(self, event: HttpEvent) -> None:
        if self._entry.cut_if_unrecorded() and isinstance(
            event, ev.ResponseHeaders | response_masker.Event
        ):
            return
        if self._masker and isinstance(event, response_masker.Event):
            self._masker.put(event)
        else:
            self.dispatch(event)

    def dispatch(self, event: HttpEvent) -> None:
        try:
            match event:
                case ev.ResponseData() | ev.ResponseEndOfMessage() | ev.ResponseTrailers():
                    self._response_part(event)
                case ev.RequestData() | ev.RequestEndOfMessage() | ev.RequestTrailers():
                    self._request_part(event)
                case ev.RequestHeaders():
                    self._begin()
                case ev.ResponseHeaders():
                    self._response_head(event.response, event.end_stream)
                case ev.ResponseProtocolError():
                    self._server_failed(event.message)
                case _:
                    self._finish(None if self._client.answered else "the client went away")
        except Exception as error:
            self._stop(error)

    def regulate(self) -> None:
        self._client.throttle(self._server.congested)
        congested = self._client.congested
        self._server.throttle(self._masker.throttle(congested) if self._masker else congested)

    def outlives_input(self) -> bool:
        waiting = self._entry.passed and self._client.asked and not self._client.began
        return waiting and time.monotonic() - self._asked_at < HALF_CLOSE_WINDOW

    def _begin(self) -> None:
        if self._injector:
            self._injector.inspect_head(self._request)
        headers.check(self._request, self._target, self._caller.server_name)
        headers.address(self._request, self._target)
        passes = self._entry.ask()
        ready = passes and not (self._injector and self._injector.stale)
        if passes is False:
            self._deny()
        elif ready and (peer := self._caller.pool.take(self._target, repeatable=self._repeatable)):
            self._send_head(peer)
        else:
            self._task = self._caller.services.spawn(self._pursue(held=passes is None))

    async def _pursue(self, *, held: bool = False, any_version: bool = False) -> None:
        """The slow way to a server: by an approval, a new connection, or both."""
        pool = self._caller.pool
        try:
            if held and not await self._entry.answer():
                self._deny()
                return
            if self._injector:
                await self._injector.renew()
            peer = pool.take(self._target, repeatable=False) if held else None
            self._send_head(peer or await pool.open(self._target, any_version=any_version))
        except OSError as error:
            self._fail(describe(error))
        except Exception as error:
            self._stop(error)

    def _send_head(self, peer: HttpConnection) -> None:
        if self._entry.cut_if_unrecorded():
            return
        request, target = self._request, self._target
        if (peer.http2 or request.is_http2) and headers.values(request, b"expect"):
            headers.remove(request, b"expect")
            self._client.interim(
                error_responses.bare(100)
            )  # mitmproxy drops HTTP/2's interim responses.
        if self._injector:
            request = self._injector.outbound(request)
        if not (target.tls or peer.http2) and (
            gateway := self._caller.services.dialler.gateway_for(target)
        ):
            request = headers.via(gateway, request, target)
        self._server.open(peer, self, request, self._has_body)
        if tap := self._entry.tap:
            self._entry.upstream = peer.channel
            tap.forwarded()
        self.regulate()

    def _request_part(self, event: RequestPart) -> None:
        if isinstance(event, ev.RequestData):
            if self._injector:
                self._injector.inspect_body(event.data)
            self._entry.sent.feed(event.data)
            self._server.data(event.data)
            if tap := self._entry.tap:
                tap.sent(event.data)
            self.regulate()
        elif isinstance(event, ev.RequestTrailers):
            self._server.trailers(event.trailers)
        else:
            self._client.asked, self._asked_at = True, time.monotonic()
            self._server.end()
            if tap := self._entry.tap:
                tap.sent_all()
            if self._client.answered:
                self._finish()

    def _response_head(self, response: http.Response, bodiless: bool) -> None:
        status = response.status_code
        try:
            headers.check_response(response)
            if self._masks:
                self._masker = reflected_secrets.mask_response(
                    self._masks, self._request, response, self
                )
        except ValueError as error:
            self._fail(f"its response is malformed: {error}")
            return
        if is_interim(status):
            self._client.interim(response)
        elif status == 101 and not (
            self._client.asked and headers.values(self._request, b"upgrade")
        ):
            self._fail("it switched protocols unasked")
        elif status == 407 and self._caller.services.dialler.gateway_for(self._target):
            self._fail(turned_away(status))
        else:
            self._respond(response, bodiless)

    def _respond(self, response: http.Response, bodiless: bool) -> None:
        self._entry.received.begin(response.data.headers.fields)
        self._entry.responded(response.status_code)
        self._client.head(response, bodiless)
        if tap := self._entry.tap:
            tap.responded(response)

    def _response_part(self, event: ResponsePart) -> None:
        if isinstance(event, ev.ResponseData):
            self._entry.received.feed(event.data)
            self._client.data(event.data)
            if tap := self._entry.tap:
                tap.received(event.data)
            self.regulate()
        elif isinstance(event, ev.ResponseTrailers):
            self._client.trailers(event.trailers)
        elif self._entry.exchange.status == 101:
            self._upgrade()
        elif self._client.began:  # An interim response has an end too.
            self._server.answered = True
            self._client.end(ragged=self._server.ragged)
            if self._client.asked:
                self._finish()

    def _upgrade(self) -> None:
        assert self._server.peer
        self._over = True
        if b"websocket" in map(bytes.lower, headers.values(self._request, b"upgrade")):
            self._entry.exchange.protocol = "WebSocket"
        server = self._server.peer.detach()
        masker = self._masks and reflected_secrets.masker_after_upgrade(
            self._masks, self._entry.exchange.protocol
        )
        tcp_relay.join(self._caller.peer.detach(), server, self._entry, masker)

    def _server_failed(self, reason: str) -> None:
        if self._client.answered:
            self._finish()
        elif (
            self._repeatable
            and not self._client.began
            and (self._server.reused or self._server.unnamed_protocol)
        ):
            self._retry()
        else:
            self._fail(reason.replace("reset by client", "reset"))

    def _retry(self) -> None:
        """Once, on a new connection."""
        failed, self._server, self._repeatable = self._server, UpstreamStream(), False
        self._task = self._caller.services.spawn(self._pursue(any_version=failed.unnamed_protocol))
        self._server.end()
        failed.close()

    def _fail(self, reason: str) -> None:
        self._reply(502, f"Crenel: {escape_controls(self._entry.upstream_failed(reason))}\n")

    def _stop(self, error: Exception) -> None:
        """A guard's refusal, or a fault in the proxy, which denies too."""
        if isinstance(error, Refusal):
            self._entry.refuse(error.guard, str(error))
        elif self._server.peer:
            self._fail(f"the proxy failed: {error!r}")
            return
        else:
            self._entry.refuse("fault", f"the proxy failed: {error!r}")
        self._deny()

    def _deny(self) -> None:
        entry = self._entry
        self._reply(403, error_responses.denial(entry.request.destination, entry.exchange.trace))

    def _reply(self, status: int, text: str) -> None:
        if self._client.began:
            self._finish()
            return
        response, body = error_responses.explain(self._request, status, text)
        self._entry.received.begin(response.data.headers.fields)
        self._entry.received.feed(body)
        self._entry.responded(status)
        self._leave_server()
        self._client.reply(response, body)
        if self._client.uploading and not self._over:
            self.regulate()  # The rest is read, for the record, and goes nowhere.
        else:
            self._finish()

    def _finish(self, error: str | None = None) -> None:
        if self._over:
            return
        self._over = True
        self._entry.finish(error)
        self._leave_server()
        self._client.close()

    def _leave_server(self) -> None:
        if self._task:
            self._task.cancel()
        if self._masker:
            self._masker.close()
        self._server.close()
