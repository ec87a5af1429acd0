"""Reaches into mitmproxy's private parts, as no other module does. So its version is pinned.

It adds what a streaming proxy needs to mitmproxy's four HTTP layers, which turn bytes into events
and back and do no I/O. It also loads them without the rest of mitmproxy's layers, which works only
if nothing has imported one before. `test_mitm_adapter.py` lists what it relies on.
"""
# ruff: noqa: E402

import importlib.util
import sys
from types import ModuleType, SimpleNamespace
from typing import Any, cast


def _import_without_init(package: str) -> ModuleType:
    """Registers a package without running its `__init__`, so that its modules load one by one."""
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)
        parent, _, name = package.rpartition(".")
        setattr(sys.modules[parent], name, sys.modules[package])
    return sys.modules[package]


# These two packages import every layer, QUIC included, which doubles the first request's wait.
_import_without_init("mitmproxy.proxy.layers")
_package = _import_without_init("mitmproxy.proxy.layers.http")
# The HTTP/2 layer takes the events from its package.
_events = importlib.import_module("mitmproxy.proxy.layers.http._events")
vars(_package).update({name: getattr(_events, name) for name in _events.__all__})

import h2.connection
import mitmproxy.proxy.layers.http._http1 as _http1
import mitmproxy.proxy.layers.http._http2 as _http2
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from h2.events import StreamReset
from hyperframe.frame import GoAwayFrame
from mitmproxy import http
from mitmproxy.connection import Client, ConnectionState
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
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
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection
from mitmproxy.proxy.layers.tls import parse_client_hello

# What the rest of the proxy takes from mitmproxy through this module.
__all__ = [
    "ErrorCode",
    "HttpEvent",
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
    "parse_client_hello",
]

# This checks each message's field types, except under `python -O`, for a tenth of a small
# request's time.
http.MessageData.__post_init__ = lambda self: None

# What an HTTP/2 peer may send ahead on one stream, and on all of a connection's streams.
# Not a round size: Node's server resets a stream whose body ends just as the window shuts.
STREAM_WINDOW = 2**20 - 1
CONNECTION_WINDOW = 16 * STREAM_WINDOW

_OPTIONS = SimpleNamespace(
    validate_inbound_headers=True, normalize_outbound_headers=False, http2_ping_keepalive=0
)


def new_layer(*, serves: bool, http2: bool) -> "Http1 | Http2":
    client = Client(peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN)
    context = Context(client, cast(Options, _OPTIONS))
    context.server.state = ConnectionState.OPEN
    kinds = (Http2Client, Http2Server) if http2 else (Http1Client, Http1Server)
    layer = kinds[serves](context)
    if isinstance(layer, Http2):
        layer.h2_conn = layer.windows = FlowControlledH2Connection(layer.h2_conf)
    return layer


def mark_closed(layer: "Http1 | Http2") -> None:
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


class FlowControlledH2Connection(BufferedH2Connection):
    """An h2 connection with small windows, which can keep a slow reader's window shut."""

    def __init__(self, config: H2Configuration) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = STREAM_WINDOW
        if config.client_side:
            self.local_settings.enable_push = 0
        self.local_settings.acknowledge()
        self._withheld: dict[int, int] = {}
        self.leaving = False
        """Whether the other end has sent a graceful GOAWAY, and so takes no new stream."""

    def initiate_connection(self) -> None:
        h2.connection.H2Connection.initiate_connection(self)
        self.increment_flow_control_window(CONNECTION_WINDOW - self.inbound_flow_control_window)

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        if stream_id in self._withheld:
            self._withheld[stream_id] += acknowledged_size
        else:
            super().acknowledge_received_data(acknowledged_size, stream_id)

    def withhold(self, stream_id: int, shut: bool) -> None:
        if shut:
            self._withheld.setdefault(stream_id, 0)
        elif size := self._withheld.pop(stream_id, 0):
            self.acknowledge_received_data(size, stream_id)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> Any:
        """Refuses only the unserved streams on a graceful GOAWAY. h2 would end every stream, though
        RFC 9113, section 6.8, lets the open ones finish."""
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        self.leaving = True
        ours = self.streams if self.config.client_side else ()
        unserved = [stream for stream in ours if stream > frame.last_stream_id]
        return [], [
            StreamReset(stream_id=s, error_code=ErrorCodes.REFUSED_STREAM) for s in unserved
        ]


class Http2(_http2.Http2Connection):
    windows: FlowControlledH2Connection

    def is_blocked(self, stream_id: int) -> bool:
        """Returns whether the stream has output that waits for the other end's window."""
        return self.wire_id(stream_id) in self.windows.stream_buffers

    def throttle(self, stream_id: int, stopped: bool) -> bytes:
        """Shuts or reopens the stream's window, and returns any frames that must be sent."""
        self.windows.withhold(self.wire_id(stream_id), stopped)
        return self.windows.data_to_send()

    def wire_id(self, stream_id: int) -> int:
        return stream_id

    def forget(self, stream_id: int) -> None:
        wire_id = self.wire_id(stream_id)
        self.streams.pop(wire_id, None)
        if wire_id not in self.h2_conn.stream_buffers:
            self.h2_conn.stream_trailers.pop(wire_id, None)


class Http2Server(Http2, _http2.Http2Server):
    pass


class Http2Client(Http2, _http2.Http2Client):
    @property
    def has_room(self) -> bool:
        """Whether the server takes another stream. Past its limit, mitmproxy would queue requests
        and their bodies without bound."""
        settings = self.h2_conn.remote_settings
        limit = self.provisional_max_concurrency or settings.max_concurrent_streams
        return not self.windows.leaving and self.h2_conn.open_outbound_streams < limit

    def wire_id(self, stream_id: int) -> int:
        return self.our_stream_id.get(stream_id, 0)

    def forget(self, stream_id: int) -> None:
        super().forget(stream_id)
        self.their_stream_id.pop(self.our_stream_id.pop(stream_id, 0), None)


def is_interim(status: int) -> bool:
    return status < 200 and status != 101
