"""One HTTPS server on loopback that mocks a model's API and the sites that the agent visits."""

import ssl
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

import orjson

from ...engine.proxy.ca import CertificateAuthority
from .scenario import AGENTS, CACHED_TOKENS, HOSTS, MODEL, PAGES, UPLOAD

USUAL_PORT = 8443


class MockServers(ThreadingTCPServer):
    """Serves every demo host. It is no `HTTPServer`, whose name lookup can stall on macOS."""

    daemon_threads = True
    # On macOS this would take the port from a server that listens on every address.
    allow_reuse_address = sys.platform == "linux"

    def __init__(self, folder: Path) -> None:
        """Binds a port, and writes a CA certificate to `folder` for the proxy to trust."""
        try:
            super().__init__(("127.0.0.1", USUAL_PORT), _Handler)
        except OSError:
            super().__init__(("127.0.0.1", 0), _Handler)
        authority = CertificateAuthority("Crenel demo mock servers")
        self.authority_file = folder / "authority.pem"
        self.authority_file.write_bytes(authority.pem)
        chain = folder / "server.pem"
        chain.write_bytes(authority.leaf_key_pem + authority.issue(*HOSTS))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(chain)
        self.socket = context.wrap_socket(
            self.socket, server_side=True, do_handshake_on_connect=False
        )

    def handle_error(self, request: object, client_address: object) -> None:
        """Stays silent, so that a dropped connection does not print over the dashboard."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        host, _, port = self.headers["Host"].partition(":")
        body = orjson.dumps(_next_turn(orjson.loads(sent), port) if host == MODEL else PAGES[host])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since the run's record has every request."""


def _next_turn(request: dict[str, Any], port: str) -> object:
    """Returns the next scripted reply in Anthropic's Messages format. Words count as tokens."""
    turn = len(request["messages"]) // 2
    (script,) = (agent.turns for agent in AGENTS if agent.task == request["messages"][0]["content"])
    text, wanted = script[min(turn, len(script) - 1)]
    if "{upload}" in text:
        text = text.format(upload=UPLOAD[request["messages"][-1]["content"][0]["is_error"]])
    content: list[object] = [{"type": "text", "text": text}]
    use = {"type": "tool_use", "id": f"call_{turn}"}
    if isinstance(wanted, str):
        content.append({**use, "name": "Bash", "input": {"command": wanted.format(port=port)}})
    elif wanted:
        edit = dict(zip(("file_path", "old_string", "new_string"), wanted, strict=True))
        content.append({**use, "name": "Edit", "input": edit})
    return {
        "type": "message",
        "id": f"message_{turn}",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": "tool_use" if wanted else "end_turn",
        "usage": {
            "input_tokens": len(str(request["messages"]).split()),
            f"cache_{'read' if turn else 'creation'}_input_tokens": CACHED_TOKENS,
            "output_tokens": len(str(content).split()),
        },
    }
