"""Opens connections to the outside. It is called only for a request that has passed the gate."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohappyeyeballs

from ..approvals.authorizer import Authorizer
from ..config.settings import Settings
from ..policy.addresses import address_refusal
from .connect_tunnel import tunnel
from .origin import Origin, Refusal
from .tls import TlsContexts, describe
from .transport import Transport
from .upstream_proxy import UpstreamProxy, UpstreamProxyConfig

type Address = tuple[int, int, int, str, tuple[Any, ...]]

# For the lookup, the connection and the handshakes together. Nothing times out after that.
CONNECT_TIMEOUT = 30
# How long one address has before the next is tried as well (RFC 8305).
STAGGER = 0.25
# Behind a company's proxy, the local resolver may never answer for an outside name.
COURTESY_LOOKUP_TIMEOUT = 1


class Dialler:
    def __init__(
        self, settings: Settings, gate: Authorizer, contexts: TlsContexts, channels: set[Transport]
    ) -> None:
        self._added = settings.add_hosts
        self.chain = UpstreamProxyConfig(settings.upstream_proxy)
        self._gate = gate
        self._contexts = contexts
        self._channels = channels

    def gateway_for(self, target: Origin, *, is_http: bool = True) -> UpstreamProxy | None:
        if target.host in self._added:
            return None
        return self.chain.gateway_for(target, is_http=is_http)

    async def dial(self, target: Origin, protocols: Sequence[str], *, as_is: bool) -> Transport:
        """Raises `OSError` or `Refusal`. With `as_is`, a gateway is asked for a tunnel; without,
        the caller sends it plain HTTP in absolute form."""
        async with asyncio.timeout(CONNECT_TIMEOUT):
            gateway = self.gateway_for(target, is_http=bool(protocols))
            channel = await (self._reach(gateway, target) if gateway else self._direct(target))
            try:
                if gateway and gateway.address.tls:
                    await channel.start_tls(self._contexts.connect(gateway.address.host, ()))
                if gateway and as_is:
                    await tunnel(gateway, channel, target)
                if target.tls:
                    await channel.start_tls(self._contexts.connect(target.host, protocols))
            except BaseException:
                channel.abort()
                raise
        return channel

    async def _direct(self, target: Origin) -> Transport:
        found = await self._resolve(target)
        refusals = [self._refusal(target, address) for address in found]
        if all(refusals):
            raise Refusal("address", str(refusals[0]))
        return await self._connect([a for a, no in zip(found, refusals, strict=True) if not no])

    async def _reach(self, gateway: UpstreamProxy, target: Origin) -> Transport:
        """The gateway picks the address, so all that can be checked is what is known here."""
        with suppress(OSError):
            async with asyncio.timeout(COURTESY_LOOKUP_TIMEOUT):
                for address in await self._resolve(target):
                    if reason := self._refusal(target, address):
                        raise Refusal("address", reason)
        try:
            return await self._connect(await self._resolve(gateway.address))
        except OSError as error:
            where = f"the upstream proxy {gateway.address.authority}"
            raise ConnectionError(f"cannot reach {where}: {describe(error)}") from None

    async def _resolve(self, target: Origin) -> Sequence[Address]:
        host = self._added.get(target.host, target.host)
        with suppress(socket.gaierror):  # An address needs no trip to the resolver's thread.
            flags = socket.AI_NUMERICHOST
            return socket.getaddrinfo(host.encode(), target.port, 0, socket.SOCK_STREAM, 0, flags)
        loop = asyncio.get_running_loop()
        return await loop.getaddrinfo(host.encode(), target.port, type=socket.SOCK_STREAM)

    def _refusal(self, target: Origin, address: Address) -> str | None:
        if target.host in self._added:
            return None
        return address_refusal(self._gate.policy, target.host, target.port, str(address[4][0]))

    async def _connect(self, addresses: Sequence[Address]) -> Transport:
        raw = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=STAGGER)  # pyright: ignore
        # A peer that has vanished is noticed, though a quiet one is never timed out.
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: Transport(self._channels), sock=raw))[1]
