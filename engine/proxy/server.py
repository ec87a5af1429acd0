"""Runs the proxy. The supervisor hands it the sandbox's connections and DNS queries."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..approvals.authorizer import Authorizer
from ..config.settings import NetworkSettings
from ..control.messages import BodySize, Preview
from ..guest.network import RESOLVER
from ..llm.observer import ModelObserver
from ..model.cause import Cause
from ..policy.hosts import normalise
from ..policy.rules import Request
from ..record.schema import InFlight
from ..record.writer import Recorder
from . import dns_stream, loopback
from .client_connection import ClientConnection
from .context import ProxyContext
from .dialler import Dialler, DialZone
from .dns import FakeIpResolver, RecordQuery, Send
from .dns_forwarder import DnsForwarder
from .guards import Guard
from .mcp.guard import McpGuard
from .origin import Origin
from .request_log import RequestTracker, TrackedRequest
from .secrets.review import RunSecrets
from .secrets.stand_ins import StandIns
from .tls import TlsContexts
from .transport import Transport

if TYPE_CHECKING:
    from ..credentials.runtime_secrets import Credential

# Time for the last bytes of a command that has exited to reach their server.
CLOSING_GRACE = 0.2


class Proxy:
    """Serves one run's traffic. Its constructor needs no event loop, and raises `CrenelError` for a
    bad upstream proxy."""

    def __init__(
        self,
        settings: NetworkSettings,
        authorizer: Authorizer,
        recorder: Recorder,
        tls_contexts: TlsContexts,
        resolver: FakeIpResolver,
        parent_span: str,
        credentials: "Sequence[Credential]" = (),
        models: ModelObserver | None = None,
        stand_in_key: bytes = b"",
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.dial_sandbox: loopback.DialSandbox | None = None
        own_zone = {settings.zone} if settings.zone else set[str]()
        self._zones = {*settings.policy.zones, *own_zone}
        self.resolver = resolver
        self._forwarder = DnsForwarder(settings, authorizer, recorder)
        self._transports: set[Transport] = set()
        self._closed = False
        models = models or ModelObserver(recorder)
        self._tracker = RequestTracker(
            authorizer, recorder, parent_span, lambda: self.on_change(), models
        )
        dialler = Dialler(settings, authorizer, tls_contexts, self._transports)
        others = dialler.proxies.secrets
        run_credentials = None
        if credentials or others:
            from .credentials.injector import RunCredentials

            run_credentials = RunCredentials(credentials, others, recorder)
        stand_ins = StandIns(stand_in_key or os.urandom(32))
        stand_ins.recall(recorder.redactor.known, settings.stand_ins_for)
        secrets = RunSecrets(recorder.redactor.known, authorizer, stand_ins)
        mcp = McpGuard(authorizer, models)
        self._context = ProxyContext(
            self._tracker,
            tls_contexts,
            dialler,
            run_credentials,
            self.resolver,
            secrets,
            mcp,
            [mcp],
        )

    def add_guard(self, guard: Guard) -> None:
        """Lets a part decide on requests, after the guards before it and ahead of the secrets."""
        self._context.guards.append(guard)

    def reach_zones_by(self, dial: DialZone, is_on_loopback: Callable[[str, int], bool]) -> None:
        dialler = self._context.dialler
        dialler.dial_zone, dialler.is_on_loopback = dial, is_on_loopback

    def record_closed_port(self, address: str, port: int, cause: Cause | None) -> None:
        """Records a connection that init has refused, at a port that a zone does not list."""
        request = Request(self.resolver.name_of(address), port, "tcp", cause=cause)
        tracked = TrackedRequest.start_raw(self._tracker, request)
        tracked.authorize()
        tracked.finish()

    def resolve(self, query: bytes, send: Send) -> bool:
        return self.resolver.resolve(query, send, self.forward_query)

    def forward_query(self, query: bytes, asked: RecordQuery, send: Send) -> bool:
        """Begins to ask a real server, or returns False if that is not for one to answer."""
        if takes := asked.name not in self._zones and self._forwarder.takes(asked):
            self._context.spawn(self._forwarder.answer(query, asked, send))
        return takes

    async def serve(
        self, client: socket.socket, dialled: tuple[str, int] | None, cause: Cause | None = None
    ) -> None:
        """Serves one accepted connection until it ends. `dialled` is the address that the program
        connected to, or None if that was the proxy itself."""
        if self._closed:
            client.close()
            return
        name_of = self.resolver.name_of
        target = dialled and Origin(normalise(name_of(dialled[0])), dialled[1], tls=False)
        with suppress(OSError):  # Not every socket is TCP.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = Transport(self._transports, lingers=True)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: transport, client)
        try:
            await asyncio.wait([self._context.spawn(self._route(transport, target, cause))])
            await transport.until_lost()
        finally:
            transport.abort()

    async def _route(self, client: Transport, target: Origin | None, cause: Cause | None) -> None:
        if target and (target.host, target.port) == RESOLVER:
            await dns_stream.serve(client, self.resolve)
            return
        dial = None if target else self.dial_sandbox
        own_names = self.resolver.loopback_names
        if not (dial and await loopback.serves(client, own_names, dial, self._transports)):
            await ClientConnection(self._context, client, cause).serve(target)

    def in_flight(self) -> list[InFlight]:
        return list(self._tracker.announced.values())

    def preview(self, span_id: str) -> Preview | None:
        return self._tracker.preview(span_id)

    def body_size(self, span_id: str) -> BodySize | None:
        return self._tracker.body_size(span_id)

    def warnings(self) -> list[str]:
        """Returns the exit summary's lines about placeholders, logins, servers, DNS and MCP."""
        credentials = self._context.run_credentials
        strays = credentials.warnings() if credentials else []
        granted = (
            {each.grant.name for each in credentials.credentials} if credentials else set[str]()
        )
        logins = self._context.refused_logins.hints(granted)
        lines = strays + logins + self._tracker.failures.warnings()
        return lines + self._forwarder.warnings() + self._context.mcp.calls.warnings()

    async def close(self) -> None:
        """Records whatever is still open, and ends every connection."""
        self._closed = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + CLOSING_GRACE
        while self._tracker.open and loop.time() < deadline:
            await asyncio.sleep(CLOSING_GRACE / 40)
        self._tracker.close()
        self._context.mcp.calls.close()
        tasks = list(self._context.tasks)
        for task in tasks:
            task.cancel()
        for transport in list(self._transports):
            transport.end_now()
        await asyncio.gather(*tasks, return_exceptions=True)
        if credentials := self._context.run_credentials:
            await credentials.close()
