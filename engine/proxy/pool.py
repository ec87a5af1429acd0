"""Reuse of connections to servers.

A connection stays with the client connection that opened it, for as long as both last. After that
it is a spare for a few seconds, for any request that could safely be sent again.
"""

import asyncio
import ssl
from collections.abc import Sequence

from .dialler import Dialler
from .http.connection import HttpConnection
from .origin import Origin
from .tls import HTTP1, HTTP2

# Under the five seconds after which Node and Apache close an idle connection.
SPARE_SECONDS = 4
# Enough for a package manager's parallel downloads.
MOST_SPARES = 64
# What one client connection may keep open and unused, such as a plain-HTTP crawler's.
MOST_KEPT = 16


class IdlePool:
    def __init__(self) -> None:
        self._peers: dict[HttpConnection, tuple[Origin, asyncio.TimerHandle]] = {}

    def add(self, target: Origin, peer: HttpConnection) -> None:
        if peer.http2 or not peer.has_room or len(self._peers) >= MOST_SPARES:
            peer.close()
            return
        self._peers[peer] = target, asyncio.get_running_loop().call_later(SPARE_SECONDS, peer.close)
        peer.on_close = lambda: self._remove(peer)

    def take(self, target: Origin) -> HttpConnection | None:
        for peer, (its_target, _) in reversed(self._peers.items()):
            if its_target == target:
                self._remove(peer)
                return peer
        return None

    def _remove(self, peer: HttpConnection) -> None:
        self._peers.pop(peer)[1].cancel()


class Pool:
    """The connections of one client connection."""

    def __init__(self, dialler: Dialler, spares: IdlePool, *, http2: bool) -> None:
        self._dialler = dialler
        self._spares = spares
        self._http2 = http2
        self._peers: dict[HttpConnection, Origin] = {}
        self._turn = asyncio.Lock()
        self._shares = http2

    def take(self, target: Origin, *, repeatable: bool) -> HttpConnection | None:
        for peer, its_target in self._peers.items():
            if its_target == target and peer.has_room:
                return peer
        if repeatable and not self._http2 and (spare := self._spares.take(target)):
            return self._keep(target, spare)
        return None

    async def open(self, target: Origin, *, any_version: bool) -> HttpConnection:
        """Raises `OSError` or `Refusal`. The caller must use the connection before it awaits."""
        if self._shares:  # Streams that begin together wait for one HTTP/2 connection.
            async with self._turn:
                if self._shares:
                    peer = self.take(target, repeatable=False)
                    peer = peer or await self._dial(target, (HTTP2, HTTP1))
                    self._shares = peer.http2
                    return peer
        try:
            return await self._dial(target, (HTTP2, HTTP1) if any_version else (HTTP1,))
        except ssl.SSLError as error:
            if "no application protocol" not in str(error):
                raise
        return await self._dial(target, (HTTP2,))

    def close(self) -> None:
        for peer, target in list(self._peers.items()):
            self._spares.add(target, peer)
        self._peers.clear()

    async def _dial(self, target: Origin, protocols: Sequence[str]) -> HttpConnection:
        channel = await self._dialler.dial(target, protocols, as_is=target.tls or self._http2)
        http2 = channel.tls.protocol == HTTP2 if target.tls and channel.tls else self._http2
        peer = self._keep(target, HttpConnection(channel, serves=False, http2=http2))
        peer.start()
        if peer.closed:
            raise ConnectionError("it closed the connection at once")
        return peer

    def _keep(self, target: Origin, peer: HttpConnection) -> HttpConnection:
        for idle in [other for other in self._peers if not other.streams][:-MOST_KEPT]:
            idle.close()
        self._peers[peer] = target
        peer.on_close = lambda: self._drop(peer)
        return peer

    def _drop(self, peer: HttpConnection) -> None:
        self._peers.pop(peer, None)
