"""Opens connections to servers, only for a request that has been authorized."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import aiohappyeyeballs

from ..approvals.authorizer import Authorizer
from ..config.settings import NetworkSettings
from ..policy.addresses import address_refusal
from ..policy.rules import Request
from .http.mitm_adapter import http, http1
from .origin import Origin, Refusal
from .tls import TlsContexts, describe
from .transport import Transport
from .upstream_proxy import UpstreamProxy, UpstreamProxyConfig, describe_refusal

type AddressInfo = tuple[int, int, int, str, tuple[Any, ...]]
type DialZone = Callable[[str, int], Awaitable[socket.socket]]
"""Connects to a port of another zone of the run, or raises `OSError`."""

# For the lookup, the connection and the handshakes together. Nothing times out after that.
CONNECT_TIMEOUT = 30
# How long one address has before the next is tried as well (RFC 8305).
STAGGER = 0.25
# Behind a company's proxy, the local resolver may never answer for an outside name.
COURTESY_LOOKUP_TIMEOUT = 1


class Dialler:
    def __init__(
        self,
        settings: NetworkSettings,
        authorizer: Authorizer,
        tls_contexts: TlsContexts,
        transports: set[Transport],
    ) -> None:
        self.dial_zone: DialZone | None = None
        self.is_on_loopback: Callable[[str, int], bool] = lambda _zone, _port: False
        """Says whether a zone's server at a port was last found on loopback only."""
        self._added, self._zones = settings.add_hosts, settings.policy.zones
        self.proxies = UpstreamProxyConfig(settings.upstream_proxy)
        self._authorizer = authorizer
        self._tls_contexts = tls_contexts
        self._transports = transports
        self.vague: set[Origin] = set()
        """The servers that answered an offer of HTTP/1.1 by naming no protocol."""

    def is_zone(self, target: Origin) -> bool:
        return target.host in self._zones

    def wants_localhost(self, target: Origin) -> bool:
        return self.is_zone(target) and self.is_on_loopback(target.host, target.port)

    def proxy_for(self, target: Origin, *, is_http: bool = True) -> UpstreamProxy | None:
        if target.host in self._added or self.is_zone(target):
            return None
        return self.proxies.proxy_for(target, is_http=is_http)

    async def dial(self, target: Origin, protocols: Sequence[str], *, as_is: bool) -> Transport:
        """Connects to `target`, or raises `OSError` or `Refusal`. With `as_is`, an upstream proxy
        is asked for a tunnel; without, the caller sends it plain HTTP in absolute form."""
        async with asyncio.timeout(CONNECT_TIMEOUT):
            proxy = self.proxy_for(target, is_http=bool(protocols))
            transport = await (
                self._connect_to_proxy(proxy, target) if proxy else self._connect_directly(target)
            )
            try:
                if proxy and proxy.address.tls:
                    await transport.start_tls(self._tls_contexts.connect(proxy.address.host, ()))
                if proxy and as_is:
                    await _open_tunnel(proxy, transport, target)
                if target.tls:
                    await transport.start_tls(self._tls_contexts.connect(target.host, protocols))
            except BaseException:
                transport.abort()
                raise
        return transport

    async def _connect_directly(self, target: Origin) -> Transport:
        if self.is_zone(target):
            assert self.dial_zone
            return await self._transport_over(await self.dial_zone(target.host, target.port))
        found = await self._resolve(target)
        refusals = [self._refusal(target, address) for address in found]
        if all(refusals):
            raise Refusal("address", str(refusals[0]))
        return await self._connect([a for a, no in zip(found, refusals, strict=True) if not no])

    async def _connect_to_proxy(self, proxy: UpstreamProxy, target: Origin) -> Transport:
        """Connects to the upstream proxy. That picks the target's address, so only the addresses
        that resolve here can be checked."""
        with suppress(OSError):
            async with asyncio.timeout(COURTESY_LOOKUP_TIMEOUT):
                for address in await self._resolve(target):
                    if reason := self._refusal(target, address):
                        raise Refusal("address", reason)
        try:
            return await self._connect(await self._resolve(proxy.address))
        except OSError as error:
            where = f"the upstream proxy {proxy.address.authority}"
            raise ConnectionError(f"cannot reach {where}: {describe(error)}") from None

    async def _resolve(self, target: Origin) -> Sequence[AddressInfo]:
        host = self._added.get(target.host, target.host)
        with suppress(socket.gaierror):  # An address needs no trip to the resolver's thread.
            flags = socket.AI_NUMERICHOST
            return socket.getaddrinfo(host.encode(), target.port, 0, socket.SOCK_STREAM, 0, flags)
        loop = asyncio.get_running_loop()
        return await loop.getaddrinfo(host.encode(), target.port, type=socket.SOCK_STREAM)

    def _refusal(self, target: Origin, address: AddressInfo) -> str | None:
        if target.host in self._added:
            return None
        policy, found = self._authorizer.policy, str(address[4][0])
        return address_refusal(policy, target.host, target.port, found, verified=target.tls)

    async def _connect(self, addresses: Sequence[AddressInfo]) -> Transport:
        raw = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=STAGGER)  # pyright: ignore
        # A peer that has vanished is noticed, though a quiet one is never timed out.
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return await self._transport_over(raw)

    async def _transport_over(self, raw: socket.socket) -> Transport:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: Transport(self._transports), sock=raw))[1]


async def _open_tunnel(proxy: UpstreamProxy, transport: Transport, target: Origin) -> None:
    """Sends CONNECT on a new connection to the upstream proxy. Raises `OSError` if that fails."""
    authority = Request(target.host, target.port).destination.encode()
    headers = http.Headers([(b"Host", authority), *proxy.headers])
    request = http.Request(
        "", 0, b"CONNECT", b"", authority, b"", b"HTTP/1.1", headers, None, None, 0, None
    )
    transport.write(http1.assemble_request_head(request))  # pyright: ignore
    await transport.until(lambda: b"\r\n\r\n" in transport.inbox)
    head, _, transport.inbox = transport.take_inbox().partition(b"\r\n\r\n")
    try:
        status = http1.read_response_head(head.split(b"\r\n")[:1]).status_code
    except ValueError:
        raise ConnectionError("the upstream proxy gave no answer to CONNECT") from None
    if not 200 <= status < 300:
        raise ConnectionError(describe_refusal(status))
