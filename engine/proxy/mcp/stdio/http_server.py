"""Speaks HTTP/1.1 to the proxy: takes whole requests, and answers with JSON or with events."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from ....llm.decoder import TooLarge
from ....llm.framing import Budget, MessageBuffer
from .. import json_rpc

# Seconds of silence after which a client is sent a comment. Node's gives up after five minutes.
KEEP_ALIVE = 15
_READ_SIZE = 1 << 16


class HttpReply:
    """Answers one request. It is one JSON document, unless there is more to say before that."""

    def __init__(self, connection: h11.Connection, writer: asyncio.StreamWriter) -> None:
        self._connection, self._writer = connection, writer
        self.headers: list[tuple[str, str]] = []
        self.on_abandoned: Callable[[], None] = lambda: None
        self.is_over = self._is_stream = False
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE, self.keep_alive)

    def keep_alive(self) -> None:
        """Begins the stream of events, or shows that it is still there."""
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE, self.keep_alive)
        self._stream(b":\n\n")

    def send(self, message: bytes) -> None:
        self._stream(b"event: message\ndata: " + message + b"\n\n")

    def finish(self, message: bytes = b"", status: int = 200) -> None:
        """Sends the last message. The status counts only if it is also the first."""
        if self.is_over:
            return
        if not self._is_stream and (message or status != 200):
            kind = [("Content-Type", "application/json")] * bool(message)
            self._head(status, [*kind, ("Content-Length", str(len(message)))])
            self._write(h11.Data(message))
        elif message:
            self.send(message)
        else:
            self._stream(b"")
        self._write(h11.EndOfMessage())
        self._end()

    def refuse(self, status: int, reason: str, id: object = None) -> None:
        self.finish(json_rpc.error(id, json_rpc.INVALID_REQUEST, reason), status)

    def abandon(self) -> None:
        if not self.is_over:
            self._end()
            self.on_abandoned()

    async def drain(self) -> None:
        with suppress(ConnectionError):
            await self._writer.drain()

    def _stream(self, data: bytes) -> None:
        if not self._is_stream:
            self._is_stream = True
            self._head(200, [("Content-Type", "text/event-stream"), ("Cache-Control", "no-cache")])
        self._write(h11.Data(data))

    def _head(self, status: int, headers: list[tuple[str, str]]) -> None:
        phrase = HTTPStatus(status).phrase
        self._write(h11.Response(status_code=status, reason=phrase, headers=headers + self.headers))

    def _write(self, event: h11.Response | h11.Data | h11.EndOfMessage) -> None:
        if not (self.is_over or self._writer.is_closing()):
            self._writer.write(self._connection.send(event) or b"")

    def _end(self) -> None:
        self.is_over = True
        self._timer.cancel()


type _Handler = Callable[[h11.Request, bytes, HttpReply], None]


async def serve(connected: socket.socket, handle: _Handler, budget: Budget) -> None:
    """Hands on each request of a connection, and tells its reply if the client leaves first."""
    reader, writer = await asyncio.open_connection(sock=connected)
    connection, body = h11.Connection(h11.SERVER), MessageBuffer(budget)
    try:
        while head := await _read_request(connection, reader, body):
            if head.method == b"HEAD":
                writer.write(b"HTTP/1.1 405 Method Not Allowed\r\nConnection: close\r\n\r\n")
                return
            reply = HttpReply(connection, writer)
            try:
                handle(head, bytes(body.take()), reply)
                # The proxy sends nothing more until it has the whole reply, unless it is leaving.
                following = await reader.read(_READ_SIZE)
            finally:
                reply.abandon()
            if connection.our_state is not h11.DONE:
                return
            connection.start_next_cycle()
            connection.receive_data(following)
    except (TooLarge, h11.RemoteProtocolError) as problem:
        reply = HttpReply(connection, writer)
        reply.headers.append(("Connection", "close"))
        reply.refuse(413 if isinstance(problem, TooLarge) else 400, str(problem))
        body.take()
        with suppress(ConnectionError):  # Input that is left unread would reset the connection.
            while await reader.read(_READ_SIZE):
                pass
    except ConnectionError:
        pass
    finally:
        body.take()
        writer.close()


async def _read_request(
    connection: h11.Connection, reader: asyncio.StreamReader, body: MessageBuffer
) -> h11.Request | None:
    head = None
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body.add(event.data)
        elif event is h11.NEED_DATA:
            connection.receive_data(await reader.read(_READ_SIZE))
        else:
            return None
    return head
