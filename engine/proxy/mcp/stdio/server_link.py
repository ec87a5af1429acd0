"""Joins one process of a stdio server to the HTTP requests that wait for its messages."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ....llm.decoder import TooLarge
from ....llm.framing import MESSAGE_LIMIT
from ....llm.messages import Json
from .. import json_rpc
from .http_server import HttpReply


class ServerProcess(Protocol):
    unread: int
    """How many bytes of its input it has yet to take."""
    ending: str
    """How it ended, such as `exited 1`, once it has."""

    def write(self, line: bytes) -> None: ...

    async def read_line(self) -> bytes | None:
        """Returns the next line of its stdout, or None once it has ended. Raises `TooLarge`."""

    def log(self, line: bytes) -> None:
        """Records a line of its stdout that is no message."""

    def stop(self) -> None: ...


class ZoneServer(NamedTuple):
    """Is what the bridge knows of a zone."""

    zone: str
    start: Callable[[], ServerProcess]
    on_death: Callable[[str], None]
    """Takes the ending of a process that nobody had asked to end."""

    def words(self, ending: str) -> str:
        zone = self.zone
        return f"the MCP server in the zone {zone} {ending}. See `crenel logs --zone {zone}`"


class WaitingRequest(NamedTuple):
    reply: HttpReply
    id: str | int
    """As the client gave it."""
    method: str
    progress_token: object


class ServerLink(ABC):
    def __init__(self, server: ZoneServer) -> None:
        self._server, self._process = server, server.start()
        self._waiting: dict[object, WaitingRequest] = {}
        """By the id that the server sees."""
        self.used_at = time.monotonic()
        self.ending = ""
        """Why it takes no more messages."""
        self.task = asyncio.create_task(self._pump())
        """Ends with the process."""

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def post(self, message: Json, line: bytes, reply: HttpReply) -> None:
        """Passes on a client's message, whose JSON is `line`."""
        self.used_at = time.monotonic()
        if self._process.unread > MESSAGE_LIMIT:
            reply.refuse(503, self._server.words("does not read its input"), message.get("id"))
        elif json_rpc.is_request(message):
            token = json_rpc.meta_of(message).get("progressToken")
            request = WaitingRequest(reply, message["id"], message["method"], token)
            self._request(request, message, line)
        else:
            self._notify(message, line)
            reply.finish(status=202)

    def stop(self, ending: str) -> None:
        """Ends the process, and answers each request that waits with an error."""
        if self.ending:
            return
        self.ending = ending
        self._process.stop()
        while self._waiting:
            reply, id, *_ = self._waiting.popitem()[1]
            reply.finish(json_rpc.error(id, json_rpc.INTERNAL_ERROR, self._server.words(ending)))

    @abstractmethod
    def _request(self, request: WaitingRequest, message: Json, line: bytes) -> None: ...

    @abstractmethod
    def _notify(self, message: Json, line: bytes) -> None:
        """Takes a client's notification, or its response to the server's request."""

    @abstractmethod
    def _route(self, message: Json, line: bytes) -> HttpReply | None:
        """Sends a server's message to the client, and returns the reply that took it."""

    def _died(self, ending: str) -> None:
        self._server.on_death(ending)
        self.stop(ending)

    async def _pump(self) -> None:
        """Reads no faster than the client does, as on a pipe."""
        while True:
            try:
                if (line := await self._process.read_line()) is None:
                    break
                if not (message := json_rpc.read(line)):
                    self._process.log(line)
                elif not self.ending and (to := self._route(message, json_rpc.on_one_line(line))):
                    await to.drain()
            except TooLarge as problem:
                if not self.ending:
                    self._died(f"was stopped, as {problem}")
        if not self.ending:
            self._died(self._process.ending)
