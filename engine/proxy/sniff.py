"""Tells from a client's first bytes what it speaks."""

import re
from typing import Literal, NamedTuple

from .http.mitm_adapter import parse_client_hello
from .tls import HTTP1, HTTP2

# Longer than any ClientHello, and than any request line that a server would take.
SNIFF_LIMIT = 64 * 1024

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
_REQUEST_LINE = re.compile(rb"[A-Za-z_-]{1,32} [^ \r\n]+ HTTP/1\.[01]\r?\n")
_START_OF_ONE = re.compile(rb"[A-Z_-]{1,32}(?: [^ \r\n]*(?: [HTP/.012]{0,8}\r?)?)?")
_TLS_HANDSHAKE = b"\x16\x03"
_HTTP_OFFERS = {HTTP1.encode(), HTTP2.encode(), b"http/1.0"}


class DetectedProtocol(NamedTuple):
    kind: Literal["tls", "http1", "http2", "other"]
    server_name: str | None = None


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
        return DetectedProtocol("other")
    return DetectedProtocol("other") if len(data) > SNIFF_LIMIT else None


def _hello(data: bytes) -> DetectedProtocol | None:
    try:
        if (hello := parse_client_hello(data)) is None:
            return None
        offers, name = hello.alpn_protocols, hello.sni
    except ValueError:
        return DetectedProtocol("other")
    return DetectedProtocol("other" if offers and _HTTP_OFFERS.isdisjoint(offers) else "tls", name)
