"""Carries a session that began with `initialize`. It has a process to itself, so no id changes."""

import asyncio
from collections import deque

from ....llm.messages import Json, member
from .. import json_rpc
from .http_server import HttpReply
from .server_link import ServerLink, WaitingRequest, ZoneServer

# Most agents leave without ending their session. One has left if it has closed the stream on which
# it listened, and is not heard from within this many seconds.
LEFT_AFTER = 30
# Bytes of the server's latest messages that are kept while the client has no stream open.
BACKLOG_LIMIT = 1 << 20


class McpStdioSession(ServerLink):
    def __init__(self, server: ZoneServer) -> None:
        super().__init__(server)
        self._listener: HttpReply | None = None
        self._backlog, self._backlog_size = deque[bytes](), 0

    @property
    def is_idle(self) -> bool:
        return super().is_idle and not self._listener

    def listen(self, reply: HttpReply) -> None:
        """Takes the stream for the messages that answer no request, in place of any earlier one."""
        if self._listener:
            self._listener.finish()
        self._listener, reply.on_abandoned = reply, self._listener_left
        reply.keep_alive()
        self._send_backlog(reply)

    def stop(self, ending: str) -> None:
        super().stop(ending)
        self._backlog.clear()
        if self._listener:
            self._listener.finish()

    def _request(self, request: WaitingRequest, message: Json, line: bytes) -> None:
        if request.id in self._waiting:
            request.reply.refuse(400, "another request with this id still waits", request.id)
            return
        self._waiting[request.id] = request
        request.reply.on_abandoned = lambda: self._abandoned(request)
        self._process.write(line)
        if request.method != "initialize":
            self._send_backlog(request.reply)

    def _abandoned(self, request: WaitingRequest) -> None:
        """In a session, a closed connection cancels nothing."""
        del self._waiting[request.id]
        if request.method == "initialize":
            self.stop("was stopped, as its client had left")

    def _notify(self, message: Json, line: bytes) -> None:
        self._process.write(line)
        if message.get("method") == "notifications/cancelled":
            cancelled = json_rpc.id_of(member(message, "params").get("requestId"))
            if request := self._waiting.pop(cancelled, None):
                request.reply.finish()

    def _route(self, message: Json, line: bytes) -> HttpReply | None:
        if "method" not in message:
            if not (request := self._waiting.pop(message.get("id"), None)):
                return None
            request.reply.finish(line)
            if request.method == "initialize" and "error" in message:
                self.stop("refused to begin this session")
            return request.reply
        if reply := self._stream_for(message):
            reply.send(line)
            return reply
        self._backlog.append(line)
        self._backlog_size += len(line)
        while self._backlog_size > BACKLOG_LIMIT:
            self._backlog_size -= len(self._backlog.popleft())
        return None

    def _stream_for(self, message: Json) -> HttpReply | None:
        """Only progress names its request. The rest goes with the newest one, to keep its order."""
        token = member(message, "params").get("progressToken")
        waiting = [each for each in self._waiting.values() if each.method != "initialize"]
        named = [each for each in waiting if token is not None and each.progress_token == token]
        return (named or waiting)[-1].reply if waiting else self._listener

    def _send_backlog(self, reply: HttpReply) -> None:
        while self._backlog:
            reply.send(self._backlog.popleft())
        self._backlog_size = 0

    def _listener_left(self) -> None:
        self._listener = None
        asyncio.get_running_loop().call_later(LEFT_AFTER, self._stop_if_unused, self.used_at)

    def _stop_if_unused(self, since: float) -> None:
        if self.is_idle and self.used_at == since:
            self.stop("was stopped, as its client had left")
