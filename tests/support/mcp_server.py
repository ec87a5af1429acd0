"""An issue tracker on loopback, served by the official MCP SDK over each of its HTTP transports.

with Tracker() as tracker:
    ...tracker.url("/mcp"), tracker.url("/json/mcp"), tracker.url("/sse"), tracker.calls
"""

import socket
import threading
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette

from support.proxying import eventually


class Tracker:
    def __init__(self, authority=None, host="a.test"):
        self.calls = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.destination, self._scheme = f"{host}:{self.port}", "https" if authority else "http"
        self._tls = authority and authority.context(host)

    def url(self, path="/mcp"):
        return f"{self._scheme}://{self.destination}{path}"

    def __enter__(self):
        config = uvicorn.Config(self._app(), log_config=None, timeout_graceful_shutdown=1)
        config.load()
        config.ssl = self._tls
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],))
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def _app(self):
        any_host = {
            "transport_security": TransportSecuritySettings(enable_dns_rebinding_protection=False)
        }
        streamed, whole, legacy = servers = [self._tools() for _ in range(3)]
        apps = [
            streamed.streamable_http_app(**any_host),
            whole.streamable_http_app(
                streamable_http_path="/json/mcp", json_response=True, **any_host
            ),
            legacy.sse_app(**any_host),
        ]

        @asynccontextmanager
        async def lifespan(_):
            async with servers[0].session_manager.run(), servers[1].session_manager.run():
                yield

        return Starlette(routes=[route for app in apps for route in app.routes], lifespan=lifespan)

    def _tools(self):
        server = MCPServer("tracker", log_level="ERROR")

        @server.tool()
        def get_issue(number: int, note: str = "") -> str:
            """Reads an issue."""
            self.calls.append(("get_issue", number))
            if number < 0:
                raise ToolError("there is no such issue")
            return f"issue {number} is open{note}"

        @server.tool()
        def delete_issue(number: int) -> str:
            """Deletes an issue."""
            self.calls.append(("delete_issue", number))
            return f"issue {number} is gone"

        return server
