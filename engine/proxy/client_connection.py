"""A connection from the sandbox: finds out what it carries, and serves it as that."""

import asyncio
import ssl
import time
from contextlib import suppress

from mitmproxy.proxy.layers.http._events import RequestHeaders

from ..model.cause import Cause
from ..policy.hosts import normalise
from ..policy.request import Request
from ..policy.rules import rule_line
from ..util.errors import CrenelError
from . import tcp_relay
from .connection_context import ConnectionContext
from .context import ProxyContext
from .flow import HttpFlow
from .http import error_responses, headers
from .http.connection import HttpConnection
from .http.streams import DownstreamStream
from .origin import Origin, Refusal
from .pool import Pool
from .request_log import TrackedRequest
from .sniff import DetectedProtocol, sniff
from .tls import describe
from .transport import Transport

# How long a silent client has before it is taken to be waiting for the server to speak.
SILENCE = 2
# The same where a rule allows HTTP, so that a client which connects ahead of need is not cut off.
SILENCE_IF_HTTP = 10
# A client that dislikes a certificate after the handshake hangs up at once.
HANG_UP_WINDOW = 1

_WEB_PORTS = (80, 443)
_NOT_A_PROXY_REQUEST = (
    "This is Crenel's proxy. It takes CONNECT, or an http or https URL in full.\n"
)


class ClientConnection:
    def __init__(self, services: ProxyContext, channel: Transport, cause: Cause | None) -> None:
        self._cause = cause
        self._services = services
        self._ledger = services.ledger
        self._channel = channel
        self._server_name: str | None = None

    async def serve(self, target: Origin | None) -> None:
        """Without a target, the client has connected to the proxy itself."""
        target = target or await self._serve_http(None, http2=False)
        if target is None:
            return
        try:
            run_credentials = self._services.run_credentials
            if self._allows(_raw(target)) and not (
                run_credentials and run_credentials.is_granted(target)
            ):
                await self._relay(target)
            else:
                await self._open(target)
        except Exception as error:
            self._refuse(target, "fault", f"the proxy failed: {error!r}")
            self._channel.abort()

    async def _open(self, target: Origin) -> None:
        opening = await self._listen(target)
        if opening and opening.kind == "tls":
            self._server_name = opening.server_name
            target = target._replace(tls=True)
            opening = await self._shake_hands(target)
        if opening is None:
            self._channel.close()
        elif opening.kind in ("http1", "http2"):
            await self._serve_http(target, http2=opening.kind == "http2")
        else:
            await self._relay(target)

    async def _listen(self, target: Origin) -> DetectedProtocol | None:
        """None if the client leaves without a word."""
        channel = self._channel
        opening: DetectedProtocol | None = None

        def recognised() -> DetectedProtocol | None:
            nonlocal opening
            return (opening := sniff(channel.inbox))

        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience(target)):
                if not await channel.until(recognised) and not channel.inbox:
                    return None
        return opening or DetectedProtocol("other")

    def _patience(self, target: Origin) -> float | None:
        if target.port in _WEB_PORTS or (self._channel.tls and self._channel.tls.protocol):
            return None
        is_web = self._allows(Request(target.host, target.port, "http", "GET", "/"))
        return SILENCE_IF_HTTP if is_web else SILENCE

    async def _shake_hands(self, target: Origin) -> DetectedProtocol | None:
        # A wrong server name gets its certificate, so that the client can read why it is refused.
        name = target.host
        with suppress(CrenelError):
            name = normalise(self._server_name or name)
        try:
            await self._channel.start_tls(self._services.contexts.accept(name))
        except OSError as error:
            if isinstance(error, ssl.SSLError) or target not in self._services.trusted:
                self._distrusted(target, f"the client's TLS handshake failed: {describe(error)}")
            return None
        shaken = time.monotonic()
        opening = await self._listen(target)
        if opening:
            self._services.trust(target)
        elif time.monotonic() - shaken < HANG_UP_WINDOW and target not in self._services.trusted:
            self._distrusted(target, "the client hung up right after the TLS handshake")
        return opening

    def _distrusted(self, target: Origin, what: str) -> None:
        line = rule_line(_raw(target))
        advice = f"If it pins certificates or has its own roots, `{line}` passes it through unread"
        self._refuse(target, "tls_handshake", f"{what}. {advice}")

    async def _serve_http(self, target: Origin | None, *, http2: bool) -> Origin | None:
        """Serves requests until the connection closes, or returns where a CONNECT asks to go."""
        peer = HttpConnection(self._channel, serves=True, http2=http2)
        pool = Pool(self._services.dialler, self._services.spares, http2=http2)
        caller = ConnectionContext(self._services, peer, pool, self._server_name, self._cause)
        closed = asyncio.Event()
        tunnel: Origin | None = None

        def on_request(head: RequestHeaders) -> None:
            nonlocal tunnel
            named = target or headers.named_target(head.request)
            if named and (target or head.request.data.method != b"CONNECT"):
                HttpFlow(caller, head, named).handle(head)
                return
            leg = DownstreamStream(peer, head)
            if tunnel := named:
                leg.head(error_responses.bare(200), bodiless=True)
                peer.detach()
            else:
                leg.reply(*error_responses.explain(head.request, 400, _NOT_A_PROXY_REQUEST))
                peer.close()

        peer.on_request, peer.on_close = on_request, closed.set
        try:
            peer.start()
            await closed.wait()
        finally:
            pool.close()
        if peer.fault:
            self._malformed(target, peer.fault)
        return tunnel

    async def _relay(self, target: Origin) -> None:
        entry = TrackedRequest.raw(self._ledger, _raw(target, self._cause))
        try:
            passes = entry.ask()
            if passes is None:
                passes = await self._wait_for_answer(entry)
            if passes:
                server = await self._services.dialler.dial(target, (), as_is=True)
                tcp_relay.join(self._channel, server, entry)
                return
        except Refusal as refusal:
            entry.refuse(refusal.guard, str(refusal))
        except OSError as error:
            entry.upstream_failed(describe(error))
        except Exception as error:
            entry.refuse("fault", f"the proxy failed: {error!r}")
        entry.finish()
        self._channel.flush()
        self._channel.abort()

    async def _wait_for_answer(self, entry: TrackedRequest) -> bool:
        answer = asyncio.ensure_future(entry.answer())
        gone = asyncio.ensure_future(self._until_client_leaves())
        try:
            await asyncio.wait((answer, gone), return_when=asyncio.FIRST_COMPLETED)
            return answer.done() and answer.result()
        finally:
            answer.cancel()
            gone.cancel()

    async def _until_client_leaves(self) -> None:
        await self._channel.until(lambda: False)
        if self._channel.inbox:  # It may have said its piece, and be waiting for the reply.
            await self._channel.until_lost()

    def _allows(self, request: Request) -> bool:
        return self._ledger.gate.policy.decide(request).action == "allow"

    def _refuse(self, target: Origin, guard: str, reason: str) -> None:
        entry = TrackedRequest.raw(self._ledger, _raw(target, self._cause))
        entry.refuse(guard, reason)
        entry.finish()

    def _malformed(self, target: Origin | None, fault: str) -> None:
        where = target.authority if target else "the proxy"
        message = f"dropped a connection to {where}: {self._ledger.brief(fault)}"
        self._ledger.recorder.event("warn", "mitm", "net.malformed", message)


def _raw(target: Origin, cause: Cause | None = None) -> Request:
    return Request(target.host, target.port, "tcp", cause=cause)
