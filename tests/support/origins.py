"""HTTP and HTTPS servers on loopback, under a throwaway CA, that remember what they were sent.

    authority = OriginAuthority(tmp_path)          # authority.path is the run's upstream_ca
    with Origin(authority, "a.test") as origin:    # Origin() speaks plain HTTP
        ...origin.url("/bytes/1024"), origin.port, origin.connections, origin.requests

    /bytes/N      N bytes                  /echo             the request's body
    /headers      its headers, as JSON     /redirect?URL     a 302
    /status/N     that status              anything else     "hello"

`origin.routes["/name"] = function` adds a route, which is called with the `Handler`.
"""

import hashlib
import json
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler

from crenel.engine.proxy.ca import CertificateAuthority

BLOCK = bytes(range(256)) * 4096
KEPT_BODY = 16 * len(BLOCK)


class OriginAuthority:
    def __init__(self, folder):
        self._folder = folder
        self._authority = CertificateAuthority("Test origins")
        self.path = folder / "origins-ca.pem"
        self.path.write_bytes(self._authority.pem)
        self.key_pem = self._authority.leaf_key_pem

    def certificate_pem(self, *hosts):
        return self._authority.issue(*hosts)

    def context(self, *hosts, protocols=("http/1.1",)):
        path = self._folder / f"origin-{hosts[0]}.pem"
        path.write_bytes(self.certificate_pem(*hosts) + self.key_pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        context.set_alpn_protocols(protocols)
        return context


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes
    """Its first 16 MB."""
    size: int
    sha256: str


class RawOrigin(socketserver.ThreadingTCPServer):
    """Calls `serve` with each connection's socket, in a thread of its own."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, serve, context=None):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.connections = 0
        self._serve = serve
        self._context = context

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def finish_request(self, request, client_address):
        with suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._context:
                request = self._context.wrap_socket(request, server_side=True)
            with request:
                self._serve(request)
                if self._context:
                    request.setblocking(False)
                    request.unwrap()


class Origin(RawOrigin):
    def __init__(self, authority=None, *hosts):
        self.hosts = hosts or ("a.test",)
        self.scheme = "https" if authority else "http"
        self.requests = []
        self.routes = {}
        context = authority and authority.context(*self.hosts)
        super().__init__(lambda connection: Handler(connection, ("", 0), self), context)

    @property
    def destination(self):
        return f"{self.hosts[0]}:{self.port}"

    def url(self, path="/"):
        return f"{self.scheme}://{self.destination}{path}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def respond(self):
        self.received = self._receive()
        self.server.requests.append(self.received)
        path, _, query = self.path.partition("?")
        if route := self.server.routes.get(path):
            return route(self)
        match path.split("/")[1:]:
            case ["bytes", size]:
                self.begin(200, {"Content-Length": size})
                for start in range(0, int(size), len(BLOCK)):
                    self.wfile.write(BLOCK[: int(size) - start])
            case ["echo"]:
                self.reply(self.received.body)
            case ["headers"]:
                self.reply(json.dumps(dict(self.headers)).encode())
            case ["redirect"]:
                self.reply(b"", 302, {"Location": query})
            case ["status", status]:
                self.reply(b"", int(status))
            case _:
                self.reply(b"hello")
        return None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = respond

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body, status=200, headers=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        """An empty one ends the body."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def reset(self):
        self.close_connection = True
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(self.connection.detach())

    def log_message(self, *_):
        pass

    def _receive(self):
        body, size, digest = bytearray(), 0, hashlib.sha256()
        for part in self._parts():
            body += part[: KEPT_BODY - len(body)]
            size += len(part)
            digest.update(part)
        return Received(
            self.command, self.path, self.headers, bytes(body), size, digest.hexdigest()
        )

    def _parts(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            while size := int(self.rfile.readline().strip() or self._cut_short(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left:
            part = self.rfile.read(min(left, len(BLOCK))) or self._cut_short()
            left -= len(part)
            yield part

    def _cut_short(self):
        raise ConnectionError("the request's body was cut short")
