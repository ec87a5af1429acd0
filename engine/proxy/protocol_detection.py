"""Tells TLS, HTTP and other protocols apart by the first bytes of a connection."""

import asyncio
import re
from contextlib import suppress
from typing import Literal, NamedTuple

from .http.mitm_adapter import parse_client_hello
from .tls import HTTP1, HTTP2
from .transport import Transport

# Longer than any ClientHello, and than any request line that a server would take.
SNIFF_LIMIT = 64 * 1024
# How long a zone's client has for the rest of what may be a request line.
REST_OF_LINE = 0.25

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
# The head of the SETTINGS frame, which an HTTP/2 server may send before it has heard anything.
_HTTP2_GREETING = re.compile(rb"\0\0.\x04\0\0\0\0\0", re.DOTALL)
_REQUEST_LINE = re.compile(rb"[A-Za-z_-]{1,32} [^ \r\n]+ HTTP/1\.[01]\r?\n")
_START_OF_ONE = re.compile(rb"[A-Z_-]{1,32}(?: [^ \r\n]*(?: [HTP/.012]{0,8}\r?)?)?")
_TLS_HANDSHAKE = b"\x16\x03"
_HTTP_OFFERS = {HTTP1.encode(), HTTP2.encode(), b"http/1.0"}


class DetectedProtocol(NamedTuple):
    kind: Literal["tls", "http1", "http2", "other"]
    server_name: str | None = None

    @property
    def is_http(self) -> bool:
        return self.kind in ("http1", "http2")


OTHER = DetectedProtocol("other")


def sniff(data: bytes) -> DetectedProtocol | None:
    """Returns the protocol that `data` begins, or None if more bytes are needed."""
    if _REQUEST_LINE.match(data):
        return DetectedProtocol("http1")
    if data.startswith(_HTTP2_PREFACE):
        return DetectedProtocol("http2")
    if _TLS_HANDSHAKE.startswith(data[:2]):
        if detected := _hello(data):
            return detected
    elif not _START_OF_ONE.fullmatch(data):
        return OTHER
    return OTHER if len(data) > SNIFF_LIMIT else None


async def detect_between(client: Transport, server: Transport | None) -> DetectedProtocol:
    """Returns a connection's protocol as soon as either end speaks, or soon if it has no server."""
    if server and not client.inbox:
        server_speaks = server.until(
            lambda: server.inbox and not _HTTP2_GREETING.match(server.inbox)
        )
        waits = [*map(asyncio.ensure_future, (client.until(lambda: client.inbox), server_speaks))]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()
        if not client.inbox:
            return OTHER
    with suppress(TimeoutError):
        async with asyncio.timeout(REST_OF_LINE):
            await client.until(lambda: sniff(client.inbox))
    return sniff(client.inbox) or OTHER


def _hello(data: bytes) -> DetectedProtocol | None:
    try:
        if (hello := parse_client_hello(data)) is None:
            return None
        offers, name = hello.alpn_protocols, hello.sni
    except ValueError:
        return OTHER
    return DetectedProtocol("other" if offers and _HTTP_OFFERS.isdisjoint(offers) else "tls", name)
