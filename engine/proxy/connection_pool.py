"""Reuses connections to servers.

A connection stays with the client connection that opened it, for as long as both last. After that
it waits in the `IdlePool` for a few seconds, for any request that could safely be sent again.
"""

import asyncio
import ssl
from collections.abc import Sequence
from contextlib import suppress

from .dialler import Dialler
from .http.connection import HttpConnection
from .origin import Origin
from .tls import HTTP1, HTTP2
from .transport import Transport

# Under the five seconds after which Node and Apache close an idle connection.
IDLE_SECONDS = 4
# Enough for a package manager's parallel downloads.
MOST_IDLE = 64
# What one client connection may keep open and unused, such as a plain-HTTP crawler's.
MOST_KEPT = 16
# Far more servers than a run visits.
MOST_VAGUE = 4096


class IdlePool:
    """Keeps server connections that have outlived their client's, for a few seconds."""

    def __init__(self) -> None:
        self._connections: dict[HttpConnection, tuple[Origin, asyncio.TimerHandle]] = {}

    def add(self, target: Origin, connection: HttpConnection) -> None:
        if connection.http2 or not connection.has_room or len(self._connections) >= MOST_IDLE:
            connection.close()
            return
        self._connections[connection] = (
            target,
            asyncio.get_running_loop().call_later(IDLE_SECONDS, connection.close),
        )
        connection.on_close = lambda: self._remove(connection)

    def take(self, target: Origin) -> HttpConnection | None:
        for connection, (its_target, _) in reversed(self._connections.items()):
            if its_target == target:
                self._remove(connection)
                return connection
        return None

    def _remove(self, connection: HttpConnection) -> None:
        self._connections.pop(connection)[1].cancel()
        connection.on_close = lambda: None


class ConnectionPool:
    """Holds the server connections that belong to one client connection."""

    def __init__(self, dialler: Dialler, idle_pool: IdlePool, *, http2: bool) -> None:
        self._dialler = dialler
        self._idle_pool = idle_pool
        self._http2 = http2
        self._connections: dict[HttpConnection, Origin] = {}
        self._turn = asyncio.Lock()
        self._shares = http2

    def take(self, target: Origin, *, repeatable: bool) -> HttpConnection | None:
        for connection, its_target in self._connections.items():
            if its_target == target and connection.has_room:
                return connection
        if repeatable and not self._http2 and (idle := self._idle_pool.take(target)):
            return self._keep(target, idle)
        return None

    async def open(self, target: Origin, *, any_version: bool, repeatable: bool) -> HttpConnection:
        """Returns a connection, to be used before any await. Raises `OSError` or `Refusal`.

        A server that names no protocol may speak HTTP/2 alone. Only a repeatable request is risked
        on it: for any other, the server is dialled again and offered both versions.
        """
        if not repeatable and (idle := self._idle_pool.take(target)):
            idle.close()  # A server that takes one connection at a time would be waiting on it.
        if self._shares:  # Streams that begin together wait for one HTTP/2 connection.
            async with self._turn:
                if self._shares:
                    connection = self.take(target, repeatable=False)
                    connection = connection or await self._dial(target, (HTTP2, HTTP1))
                    self._shares = connection.http2
                    return connection
        if not (any_version or (target in self._dialler.vague and not repeatable)):
            try:
                transport = await self._dialler.dial(target, (HTTP1,), as_is=self._as_is(target))
            except ssl.SSLError as error:
                if "no application protocol" not in str(error):
                    raise
                return await self._dial(target, (HTTP2,))
            if repeatable or not (target.tls and transport.tls) or transport.tls.protocol:
                return self._start(target, transport)
            transport.close()
            if len(self._dialler.vague) < MOST_VAGUE:
                self._dialler.vague.add(target)
        return await self._dial(target, (HTTP2, HTTP1))

    def adopt(self, target: Origin, transport: Transport) -> None:
        """Takes a connection that was opened before its first request."""
        with suppress(ConnectionError):
            self._start(target, transport)

    def close(self) -> None:
        for connection, target in list(self._connections.items()):
            self._idle_pool.add(target, connection)
        self._connections.clear()

    async def _dial(self, target: Origin, protocols: Sequence[str]) -> HttpConnection:
        transport = await self._dialler.dial(target, protocols, as_is=self._as_is(target))
        return self._start(target, transport)

    def _as_is(self, target: Origin) -> bool:
        return target.tls or self._http2

    def _start(self, target: Origin, transport: Transport) -> HttpConnection:
        http2 = transport.tls.protocol == HTTP2 if target.tls and transport.tls else self._http2
        connection = self._keep(target, HttpConnection(transport, serves=False, http2=http2))
        connection.start()
        if connection.closed:
            raise ConnectionError("it closed the connection at once")
        return connection

    def _keep(self, target: Origin, connection: HttpConnection) -> HttpConnection:
        for idle in [other for other in self._connections if not other.streams][:-MOST_KEPT]:
            idle.close()
        self._connections[connection] = target
        connection.on_close = lambda: self._drop(connection)
        return connection

    def _drop(self, connection: HttpConnection) -> None:
        self._connections.pop(connection, None)
