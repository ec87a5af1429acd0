"""Reaches into mitmproxy's private parts, as only `mitm_http2` does too. So its version is pinned.

It adds what a streaming proxy needs to mitmproxy's HTTP layers, which turn bytes into events and
back and do no I/O. The rest of the proxy imports mitmproxy through this module, so that nothing
loads more of it. `test_mitm_adapter.py` lists what it relies on.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from . import mitm_loading as mitm_loading

# isort: split
import mitmproxy.proxy.layers.http._http1 as _http1
from mitmproxy import http
from mitmproxy.connection import Client, ConnectionState
from mitmproxy.net.http import http1
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http._base import HttpConnection as Layer
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._events import (
    ErrorCode,
    RequestData,
    RequestEndOfMessage,
    RequestHeaders,
    RequestProtocolError,
    RequestTrailers,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
    ResponseTrailers,
)
from mitmproxy.proxy.layers.tls import parse_client_hello

if TYPE_CHECKING:
    from .mitm_http2 import Http2

# What the rest of the proxy takes from mitmproxy through this module.
__all__ = [
    "ErrorCode",
    "HttpEvent",
    "Layer",
    "ReceiveHttp",
    "RequestData",
    "RequestEndOfMessage",
    "RequestHeaders",
    "RequestProtocolError",
    "RequestTrailers",
    "ResponseData",
    "ResponseEndOfMessage",
    "ResponseHeaders",
    "ResponseProtocolError",
    "ResponseTrailers",
    "commands",
    "events",
    "http",
    "http1",
    "parse_client_hello",
    "validate_headers",
]


def by_name(headers: Any) -> dict[bytes, list[bytes]]:
    """Returns the values of `http.Headers` by their lower-case names. Do not change the result.

    It is kept until the fields change: they are a tuple, so every change replaces them.
    """
    if headers.indexed is not headers.fields:
        index: dict[bytes, list[bytes]] = {}
        for name, value in headers.fields:
            index.setdefault(name.lower(), []).append(value)
        headers.indexed, headers.index = headers.fields, index
    return headers.index


def _init_headers(self: Any, fields: Iterable[tuple[bytes, bytes]] = (), **named: str) -> None:
    self.fields = tuple(fields)
    for name, value in named.items():
        self[name.replace("_", "-")] = value


@lru_cache(64)
def _folded(name: str | bytes) -> bytes:
    return (name.encode() if isinstance(name, str) else name).lower()


def _get_header(self: Any, key: str | bytes, default: object = None) -> Any:
    found = (self.index if self.indexed is self.fields else by_name(self)).get(_folded(key))
    return b", ".join(found).decode("utf-8", "surrogateescape") if found else default


def _has_header(self: http.Headers, key: str | bytes) -> bool:
    return _folded(key) in by_name(self)


# mitmproxy checks the type of each field and header of a message, and looks a header up through
# eight calls and an exception. A small request has about twenty such look-ups, and would cost the
# supervisor over a third more CPU time.
http.MessageData.__post_init__ = lambda self: None
for _name, _member in (
    ("indexed", None),
    ("__init__", _init_headers),
    ("get", _get_header),
    ("__contains__", _has_header),
):
    setattr(http.Headers, _name, _member)

_OPTIONS = SimpleNamespace(
    validate_inbound_headers=True, normalize_outbound_headers=False, http2_ping_keepalive=0
)


def new_context() -> Context:
    """Returns what a layer needs around it. A layer uses only one of the two ends."""
    end = Client(id="", peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN)
    return cast(Context, SimpleNamespace(client=end, server=end, options=_OPTIONS, layers=[]))


def handler_of(layer: Layer) -> "Callable[[events.Event], CommandGenerator[None]]":
    """Returns what takes a layer's events. `handle_event` adds only a wait for blocking commands,
    and these layers give none."""
    return layer._handle_event  # pyright: ignore[reportPrivateUsage]


def mark_closed(layer: Layer) -> None:
    layer.conn.state = ConnectionState.CLOSED


def stream_error(layer: "Http1 | Http2", stream_id: int, reason: str) -> HttpEvent:
    """Returns the event by which `layer` would report that the other end broke a stream off."""
    kind = layer.ReceiveProtocolError
    return kind(stream_id, reason, kind.code)


class Http1(_http1.Http1Connection):
    @property
    def unread_size(self) -> int:
        return len(self.buf)

    def unread(self) -> bytes:
        return bytes(self.buf)

    @property
    def parsing(self) -> bool:
        """Whether it is reading its input, and not leaving it for later as with pipelining."""
        return self.state in (self.read_headers, self.read_body)  # pyright: ignore

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        try:
            yield from super().read_body(event)
        except NotImplementedError:  # The body is whole and had trailers, which are dropped.
            yield ReceiveHttp(self.ReceiveEndOfMessage(self.stream_id or 0))
            is_request = isinstance(self, Http1Server)
            yield from self.mark_done(request=is_request, response=not is_request)

    def make_pipe(self) -> CommandGenerator[None]:
        """Leaves what follows an upgrade in `buf`, for whoever takes the connection over."""
        self.state = self.done
        yield from ()


class Http1Server(Http1, _http1.Http1Server):
    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        before = len(self.buf)
        yield from super().read_headers(event)
        # mitmproxy takes an empty line before a request (RFC 9112, 2.2) and then stops reading.
        while 0 < before - len(self.buf) <= len(b"\r\n") and self.parsing:
            before = len(self.buf)
            yield from super().read_headers(event)


class Http1Client(Http1, _http1.Http1Client):
    def mark_done(self, *, request: bool = False, response: bool = False) -> CommandGenerator[None]:
        if response and self.response and is_interim(self.response.status_code):
            self.response, self.state = None, self.read_headers
            yield from self.read_headers(events.DataReceived(self.conn, b""))
            return
        yield from super().mark_done(request=request, response=response)
        if self.response_done and not self.request_done:
            self.state = self.wait


def is_interim(status: int) -> bool:
    return status < 200 and status != 101
