"""Detects the protocol of a connection from the sandbox, and serves it as HTTP or raw TCP."""

import asyncio
import ssl
import time
from contextlib import suppress

from ..model.cause import Cause
from ..policy.hosts import normalise
from ..policy.rules import WEB_PORTS, Request, rule_line
from ..record.events import Malformed
from ..util.errors import CrenelError
from . import tcp_relay
from .busy_polling import ReplyTimer
from .connection_pool import ConnectionPool
from .context import ConnectionContext, ProxyContext
from .flow import HttpFlow
from .http import error_responses, headers
from .http.connection import HttpConnection
from .http.mitm_adapter import RequestHeaders
from .http.streams import DownstreamStream
from .origin import Origin, Refusal
from .protocol_detection import OTHER, DetectedProtocol, detect_between, sniff
from .request_log import TrackedRequest
from .tls import describe
from .transport import Transport

# How long a silent client has before it is taken to be waiting for the server to speak.
SILENCE = 2
# The same where a rule allows HTTP, so that a client which connects ahead of need is not cut off.
SILENCE_IF_HTTP = 10
# Silence is counted in this many steps. A stall of the proxy, as on a slow disk, uses up only one:
# its timers then fire before it has read what came meanwhile.
SILENCE_STEPS = 8
# A client that dislikes a certificate after the handshake hangs up at once.
HANG_UP_WINDOW = 1

_LATE = "the client began late, and was then served as HTTP"
_NOT_A_PROXY_REQUEST = (
    "This is Crenel's proxy. It takes CONNECT, or an http or https URL in full.\n"
)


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
            verdict = self._tracker.authorizer.policy.decide(_raw(target))
            if verdict.action != "allow" or (credentials and credentials.is_granted(target)):
                await self._open(target)
            elif self._context.dialler.is_zone(target) and not verdict.rule:
                await self._serve_zone(target)
            else:
                await self._relay(target)
        except Exception as error:
            self._refuse(target, error)
            self._transport.abort()

    async def _serve_zone(self, target: Origin) -> None:
        """Serves a connection that may pass unread, and still reads it if it is plain HTTP.

        The zone is dialled at once, since its server may be the first to speak.
        """
        server = None
        if not self._tracker.recorder.failure:
            with suppress(OSError):  # The next try records why.
                server = await self._context.dialler.dial(target, (), as_is=True)
        detected = await detect_between(self._transport, server)
        if detected.is_http:
            await self._serve_http(target, http2=detected.kind == "http2", server=server)
        else:
            await self._relay(target, server)

    async def _open(self, target: Origin) -> None:
        detected = await self._detect_protocol(target)
        if detected and detected.kind == "tls" and not target.tls:
            self._server_name = detected.server_name
            target = target._replace(tls=True)
            detected = await self._accept_tls(target)
        if detected is None:
            self._transport.close()
        elif detected.is_http:
            await self._serve_http(target, http2=detected.kind == "http2")
        else:
            await self._relay(target)

    async def _detect_protocol(self, target: Origin) -> DetectedProtocol | None:
        """Reads until the protocol is known. Returns None if a web client leaves without a byte."""
        transport = self._transport
        detected: DetectedProtocol | None = None

        def recognised() -> DetectedProtocol | None:
            nonlocal detected
            return (detected := sniff(transport.inbox))

        patience = self._silence_timeout(target)
        for _ in range(SILENCE_STEPS):
            with suppress(TimeoutError):
                async with asyncio.timeout(patience and patience / SILENCE_STEPS):
                    has_left = not await transport.until(recognised) and not transport.inbox
                # Any other has checked the port, and the summary must say that it was not open.
                if has_left and (patience != SILENCE or transport.tls):
                    return None
                break
        return detected or OTHER

    def _silence_timeout(self, target: Origin) -> float | None:
        if target.port in WEB_PORTS or (self._transport.tls and self._transport.tls.protocol):
            return None
        is_web = self._allows(Request(target.host, target.port, "http", "GET", "/"))
        return SILENCE_IF_HTTP if is_web else SILENCE

    async def _accept_tls(self, target: Origin) -> DetectedProtocol | None:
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

    async def _serve_http(
        self, target: Origin | None, *, http2: bool, server: Transport | None = None
    ) -> Origin | None:
        """Serves requests until the connection closes, or returns where a CONNECT asks to go."""
        connection = HttpConnection(self._transport, serves=True, http2=http2)
        pool = ConnectionPool(self._context.dialler, self._context.idle_pool, http2=http2)
        if target and server:
            pool.adopt(target, server)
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

    async def _relay(self, target: Origin, server: Transport | None = None) -> None:
        tracked = TrackedRequest.start_raw(self._tracker, _raw(target, self._cause))
        was_late = False
        try:
            passes = tracked.authorize()
            if passes is None:
                passes = await self._wait_for_answer(tracked, target)
                was_late = passes is None and self._speaks_web(target)
            if passes:
                server = server or await self._context.dialler.dial(target, (), as_is=True)
                timer = ReplyTimer(self._context.poller) if tracked.exchange.to_zone else None
                tcp_relay.join(self._transport, server, tracked, timer=timer)
                return
        except OSError as error:
            tracked.upstream_failed(describe(error))
        except Exception as error:
            tracked.refuse(error)
        tracked.finish(_LATE if was_late else None)
        if was_late:
            await self._open(target)
            return
        self._transport.flush()
        self._transport.abort()
        if server:
            server.abort()

    async def _wait_for_answer(self, tracked: TrackedRequest, target: Origin) -> bool | None:
        """Returns whether the connection passes, or None if the question has become moot."""
        answer = asyncio.ensure_future(tracked.wait_for_decision())
        moot = asyncio.ensure_future(self._until_moot(target))
        try:
            await asyncio.wait((answer, moot), return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        finally:
            answer.cancel()
            moot.cancel()

    async def _until_moot(self, target: Origin) -> None:
        """Waits until the client leaves, or proves to be a web client that was slow to begin."""
        if await self._transport.until(lambda: self._speaks_web(target)):
            return
        if self._transport.inbox:  # It may have half-closed, and be waiting for the reply.
            await self._transport.until_lost()

    def _speaks_web(self, target: Origin) -> bool:
        detected = sniff(self._transport.inbox) or OTHER
        return detected.is_http or (detected.kind == "tls" and not target.tls)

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
