"""Answers the requests to `http://ZONE/mcp`, and starts a process for each session."""

import asyncio
import secrets
import socket

import h11

from ....llm.framing import Budget
from ....llm.messages import Json
from ....model.zones import MCP_PATH, mcp_url
from .. import json_rpc
from . import http_server
from .http_server import HttpReply
from .server_link import ServerLink, ZoneServer
from .session import McpStdioSession
from .stateless import StatelessLink

# Processes of one zone's server. For a further one, the session that has been idle longest ends.
PROCESS_LIMIT = 32
# The sessions that have ended, and can still say why.
ENDED_KEPT = 64


class McpEndpoint:
    def __init__(self, server: ZoneServer) -> None:
        self._server, self._budget = server, Budget()
        self._sessions: dict[tuple[str, str], McpStdioSession] = {}
        self._stateless: dict[str, StatelessLink] = {}
        """Both are by the client's zone, so no two zones share a process."""
        self._running: set[ServerLink] = set()
        self._connections: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def connect(self, client: str) -> socket.socket:
        """Returns a connection to this endpoint, for the proxy of the zone `client`."""
        ours, theirs = socket.socketpair()

        def handle(head: h11.Request, body: bytes, reply: HttpReply) -> None:
            self._handle(client, head, body, reply)

        task = asyncio.create_task(http_server.serve(ours, handle, self._budget))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        theirs.setblocking(False)
        return theirs

    def close(self, ending: str) -> None:
        """Stops every process, and starts no other."""
        self._is_closed = True
        for link in self._running:
            link.stop(ending)

    def _handle(self, client: str, head: h11.Request, body: bytes, reply: HttpReply) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        url, named = mcp_url(self._server.zone), headers.get("mcp-session-id")
        session = self._sessions.get((client, named or ""))
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        message = json_rpc.read(body) if head.method == b"POST" else None
        id = message.get("id") if message else None
        if head.target.partition(b"?")[0].rstrip(b"/") != MCP_PATH.encode():
            reply.refuse(404, f"this zone's MCP server is at {url}")
        elif self._is_closed:
            reply.refuse(503, self._server.words("has ended with its zone"), id)
        elif head.method == b"POST" and kind != "application/json":
            reply.refuse(415, "a message must be sent as application/json")
        elif head.method == b"POST" and not message:
            reply.refuse(400, "the body must be one JSON-RPC message in UTF-8, and no batch")
        elif message and message.get("method") == "initialize" and id is not None:
            self._begin(client, message, body, reply)
        elif session and head.method == b"DELETE":
            session.stop("was stopped by its client")
            reply.finish(status=204)
        elif named and (not session or session.ending):
            why = self._server.words(session.ending) if session else "there is no such session"
            reply.refuse(404, f"{why}. Connect again", id)
        elif message and (link := session or self._shared(client, headers, message, reply)):
            link.post(message, json_rpc.on_one_line(body), reply)
        elif session and head.method == b"GET":
            session.listen(reply)
        elif not message:
            reply.headers.append(("Allow", "POST"))
            reply.refuse(405, f"{url} speaks Streamable HTTP, not HTTP+SSE. POST a message first")

    def _begin(self, client: str, message: Json, body: bytes, reply: HttpReply) -> None:
        if not self._make_room(message, reply):
            return
        for key in [key for key, each in self._sessions.items() if each.ending][:-ENDED_KEPT]:
            del self._sessions[key]
        name = secrets.token_hex(16)
        self._sessions[client, name] = session = self._follow(McpStdioSession(self._server))
        reply.headers.append(("Mcp-Session-Id", name))
        session.post(message, json_rpc.on_one_line(body), reply)

    def _shared(
        self, client: str, headers: dict[str, str], message: Json, reply: HttpReply
    ) -> StatelessLink | None:
        """Returns the link for a message without a session, or else refuses the message.

        Its `Mcp-` header is also what makes sure that the proxy has recorded a call.
        """
        if headers.get("mcp-method") != message.get("method", ""):
            reason = "a message needs the Mcp-Session-Id from `initialize`, or its Mcp-Method"
            reply.refuse(400, reason, message.get("id"))
            return None
        if not (link := self._stateless.get(client)) or link.ending:
            if not self._make_room(message, reply):
                return None
            link = self._stateless[client] = self._follow(StatelessLink(self._server))
        return link

    def _make_room(self, message: Json, reply: HttpReply) -> bool:
        """Says whether another process may start, and refuses the message if not."""
        live = [link for link in self._running if not link.ending]
        idle = [link for link in live if link.is_idle]
        is_full = len(live) >= PROCESS_LIMIT
        if (is_full and not idle) or len(self._running) >= 2 * PROCESS_LIMIT:
            reason = f"the zone {self._server.zone} serves at most {PROCESS_LIMIT} sessions at once"
            reply.refuse(503, reason, message.get("id"))
            return False
        if is_full:
            min(idle, key=lambda link: link.used_at).stop("was stopped for a newer session")
        return True

    def _follow[L: ServerLink](self, link: L) -> L:
        self._running.add(link)
        link.task.add_done_callback(lambda _: self._running.discard(link))
        return link
