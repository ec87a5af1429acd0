"""mitmproxy's four HTTP connection layers, with what a streaming proxy needs added.

They turn bytes into events and back, and do no I/O. This is the only module that reaches into
them, which is why mitmproxy's minor version is pinned.
"""

from types import SimpleNamespace
from typing import Any, cast

import h2.connection
import mitmproxy.proxy.layers.http._http1 as _http1
import mitmproxy.proxy.layers.http._http2 as _http2
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from h2.events import StreamReset
from hyperframe.frame import GoAwayFrame
from mitmproxy.connection import Client, ConnectionState
from mitmproxy.options import Options
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.events import ConnectionEvent, DataReceived, Event
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers.http._base import ReceiveHttp
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

# What an HTTP/2 peer may send ahead on one stream, and on all of a connection's streams.
# Not a round size: Node's server resets a stream whose body ends just as the window shuts.
STREAM_WINDOW = 2**20 - 1
CONNECTION_WINDOW = 16 * STREAM_WINDOW

_OPTIONS = SimpleNamespace(
    validate_inbound_headers=True, normalize_outbound_headers=False, http2_ping_keepalive=0
)


def new_context() -> Context:
    client = Client(peername=("", 0), sockname=("", 0), state=ConnectionState.OPEN)
    context = Context(client, cast(Options, _OPTIONS))
    context.server.state = ConnectionState.OPEN
    return context


class Http1(_http1.Http1Connection):
    @property
    def parsing(self) -> bool:
        """False while it leaves its input for later, as it does with pipelined requests."""
        return self.state in (self.read_headers, self.read_body)  # pyright: ignore

    def read_body(self, event: Event) -> CommandGenerator[None]:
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
    def read_headers(self, event: ConnectionEvent) -> CommandGenerator[None]:
        before = len(self.buf)
        yield from super().read_headers(event)
        # It takes an empty line before a request (RFC 9112, section 2.2) and then stops reading.
        while 0 < before - len(self.buf) <= len(b"\r\n") and self.parsing:
            before = len(self.buf)
            yield from super().read_headers(event)


class Http1Client(Http1, _http1.Http1Client):
    def mark_done(self, *, request: bool = False, response: bool = False) -> CommandGenerator[None]:
        if response and self.response and is_interim(self.response.status_code):
            self.response, self.state = None, self.read_headers
            yield from self.read_headers(DataReceived(self.conn, b""))
            return
        yield from super().mark_done(request=request, response=response)
        if self.response_done and not self.request_done:
            self.state = self.wait


class FlowControlledH2Connection(BufferedH2Connection):
    """Has small windows, and can leave one stream's shut while its reader is behind."""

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
        """h2 would end every stream, though RFC 9113, section 6.8, lets the open ones finish."""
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

    def use_windows(self) -> None:
        self.h2_conn = self.windows = FlowControlledH2Connection(self.h2_conf)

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
        """Past the server's limit, mitmproxy would queue requests and their bodies unbounded."""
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
