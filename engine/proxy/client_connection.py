"""Detects the protocol of a connection from the sandbox, and serves it as HTTP or raw TCP."""

import asyncio
import re
import ssl
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from ..model.cause import Cause
from ..policy.hosts import normalise
from ..policy.rules import WEB_PORTS, Request, rule_line
from ..record.events import Malformed
from ..util.errors import CrenelError
from . import tcp_relay
from .context import ConnectionContext, ProxyContext
from .dialler import ConnectionPool
from .flow import HttpFlow
from .http import error_responses, headers
from .http.connection import HttpConnection
from .http.mitm_adapter import RequestHeaders, parse_client_hello
from .http.streams import DownstreamStream
from .origin import Origin, Refusal
from .request_log import TrackedRequest
from .tls import HTTP1, HTTP2, describe
from .transport import Transport

# Longer than any ClientHello, and than any request line that a server would take.
SNIFF_LIMIT = 64 * 1024

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
_REQUEST_LINE = re.compile(rb"[A-Za-z_-]{1,32} [^ \r\n]+ HTTP/1\.[01]\r?\n")
_START_OF_ONE = re.compile(rb"[A-Z_-]{1,32}(?: [^ \r\n]*(?: [HTP/.012]{0,8}\r?)?)?")
_TLS_HANDSHAKE = b"\x16\x03"
_HTTP_OFFERS = {HTTP1.encode(), HTTP2.encode(), b"http/1.0"}

# How long a silent client has before it is taken to be waiting for the server to speak.
SILENCE = 2
# The same where a rule allows HTTP, so that a client which connects ahead of need is not cut off.
SILENCE_IF_HTTP = 10
# A client that dislikes a certificate after the handshake hangs up at once.
HANG_UP_WINDOW = 1

_NOT_A_PROXY_REQUEST = (
    "This is Crenel's proxy. It takes CONNECT, or an http or https URL in full.\n"
)


class _DetectedProtocol(NamedTuple):
    kind: Literal["tls", "http1", "http2", "other"]
    server_name: str | None = None


class ClientConnection:
    def __init__(self, context: ProxyContext, transport: Transport, cause: Cause | None) -> None:
        self._cause = cause
        self._context = context
        self._tracker = context.tracker
        self._transport = transport
        self._server_name: str | None = None

    async def serve(self, target: Origin | None) -> None:
        """Serves the connection. `target` is None if the client connected to the proxy itself."""
        target = target or await self._serve_http(None, http2=False)
        if target is None:
            return
        try:
            credentials = self._context.run_credentials
            if self._allows(_raw(target)) and not (credentials and credentials.is_granted(target)):
                await self._relay(target)
            else:
                await self._open(target)
        except Exception as error:
            self._refuse(target, error)
            self._transport.abort()

    async def _open(self, target: Origin) -> None:
        detected = await self._detect_protocol(target)
        if detected and detected.kind == "tls":
            self._server_name = detected.server_name
            target = target._replace(tls=True)
            detected = await self._accept_tls(target)
        if detected is None:
            self._transport.close()
        elif detected.kind in ("http1", "http2"):
            await self._serve_http(target, http2=detected.kind == "http2")
        else:
            await self._relay(target)

    async def _detect_protocol(self, target: Origin) -> _DetectedProtocol | None:
        """Reads until the protocol is known. Returns None if a web client leaves without a byte."""
        transport = self._transport
        detected: _DetectedProtocol | None = None

        def recognised() -> _DetectedProtocol | None:
            nonlocal detected
            return (detected := _sniff(transport.inbox))

        with suppress(TimeoutError):
            async with asyncio.timeout(patience := self._silence_timeout(target)):
                has_left = not await transport.until(recognised) and not transport.inbox
                # Any other has checked the port, and the summary must say that it was not open.
                if has_left and (patience != SILENCE or transport.tls):
                    return None
        return detected or _DetectedProtocol("other")

    def _silence_timeout(self, target: Origin) -> float | None:
        if target.port in WEB_PORTS or (self._transport.tls and self._transport.tls.protocol):
            return None
        is_web = self._allows(Request(target.host, target.port, "http", "GET", "/"))
        return SILENCE_IF_HTTP if is_web else SILENCE

    async def _accept_tls(self, target: Origin) -> _DetectedProtocol | None:
        # A wrong server name gets its certificate, so that the client can read why it is refused.
        name = target.host
        with suppress(CrenelError):
            name = normalise(self._server_name or name)
        try:
            await self._transport.start_tls(self._context.tls_contexts.accept(name))
        except OSError as error:
            if isinstance(error, ssl.SSLError) or target not in self._context.trusted:
                self._record_distrust(
                    target, f"the client's TLS handshake failed: {describe(error)}"
                )
            return None
        shaken = time.monotonic()
        detected = await self._detect_protocol(target)
        if detected:
            self._context.trust(target)
        elif time.monotonic() - shaken < HANG_UP_WINDOW and target not in self._context.trusted:
            self._record_distrust(target, "the client hung up right after the TLS handshake")
        return detected

    def _record_distrust(self, target: Origin, what: str) -> None:
        line = rule_line(_raw(target))
        advice = f"If it pins certificates or has its own roots, `{line}` passes it through unread"
        self._refuse(target, Refusal("tls_handshake", f"{what}. {advice}"))

    async def _serve_http(self, target: Origin | None, *, http2: bool) -> Origin | None:
        """Serves requests until the connection closes, or returns where a CONNECT asks to go."""
        connection = HttpConnection(self._transport, serves=True, http2=http2)
        pool = ConnectionPool(self._context.dialler, self._context.idle_pool, http2=http2)
        connection_context = ConnectionContext(
            self._context, connection, pool, self._server_name, self._cause
        )
        closed = asyncio.Event()
        tunnel: Origin | None = None

        def on_request(head: RequestHeaders) -> None:
            nonlocal tunnel
            named = target or self._named_target(head)
            if named and (target or head.request.data.method != b"CONNECT"):
                HttpFlow(connection_context, head, named).start(head)
                return
            stream = DownstreamStream(connection, head)
            if tunnel := named:
                stream.head(error_responses.bare(200), bodiless=True)
                connection.detach()
            else:
                stream.reply(*error_responses.explain(head.request, 400, _NOT_A_PROXY_REQUEST))
                connection.close()

        connection.on_request, connection.on_close = on_request, closed.set
        try:
            connection.start()
            await closed.wait()
        finally:
            pool.close()
        if connection.fault:
            self._record_malformed(target, connection.fault)
        return tunnel

    def _named_target(self, head: RequestHeaders) -> Origin | None:
        """Returns where a request to the proxy goes. A made-up address stands for its name."""
        named = headers.named_target(head.request)
        return named and named._replace(host=self._context.resolver.name_of(named.host))

    async def _relay(self, target: Origin) -> None:
        tracked = TrackedRequest.start_raw(self._tracker, _raw(target, self._cause))
        try:
            passes = tracked.authorize()
            if passes is None:
                passes = await self._wait_for_answer(tracked)
            if passes:
                server = await self._context.dialler.dial(target, (), as_is=True)
                tcp_relay.join(self._transport, server, tracked)
                return
        except OSError as error:
            tracked.upstream_failed(describe(error))
        except Exception as error:
            tracked.refuse(error)
        tracked.finish()
        self._transport.flush()
        self._transport.abort()

    async def _wait_for_answer(self, tracked: TrackedRequest) -> bool:
        answer = asyncio.ensure_future(tracked.wait_for_decision())
        gone = asyncio.ensure_future(self._until_client_leaves())
        try:
            await asyncio.wait((answer, gone), return_when=asyncio.FIRST_COMPLETED)
            return answer.done() and answer.result()
        finally:
            answer.cancel()
            gone.cancel()

    async def _until_client_leaves(self) -> None:
        await self._transport.until(lambda: False)
        if self._transport.inbox:  # It may have half-closed, and be waiting for the reply.
            await self._transport.until_lost()

    def _allows(self, request: Request) -> bool:
        return self._tracker.authorizer.policy.decide(request).action == "allow"

    def _refuse(self, target: Origin, error: Exception) -> None:
        tracked = TrackedRequest.start_raw(self._tracker, _raw(target, self._cause))
        tracked.refuse(error)
        tracked.finish()

    def _record_malformed(self, target: Origin | None, fault: str) -> None:
        where = target.authority if target else "the proxy"
        message = f"dropped a connection to {where}: {self._tracker.safe_reason(fault)}"
        self._tracker.recorder.event(Malformed(msg=message))


def _raw(target: Origin, cause: Cause | None = None) -> Request:
    return Request(target.host, target.port, "tcp", cause=cause)


def _sniff(data: bytes) -> _DetectedProtocol | None:
    """Returns the protocol that `data` begins, or None if more bytes are needed."""
    if _REQUEST_LINE.match(data):
        return _DetectedProtocol("http1")
    if data.startswith(_HTTP2_PREFACE):
        return _DetectedProtocol("http2")
    if _TLS_HANDSHAKE.startswith(data[:2]):
        if detected := _hello(data):
            return detected
    elif not _START_OF_ONE.fullmatch(data):
        return _DetectedProtocol("other")
    return _DetectedProtocol("other") if len(data) > SNIFF_LIMIT else None


def _hello(data: bytes) -> _DetectedProtocol | None:
    try:
        if (hello := parse_client_hello(data)) is None:
            return None
        offers, name = hello.alpn_protocols, hello.sni
    except ValueError:
        return _DetectedProtocol("other")
    return _DetectedProtocol("other" if offers and _HTTP_OFFERS.isdisjoint(offers) else "tls", name)
