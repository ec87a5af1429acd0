"""Adds flow control to mitmproxy's HTTP/2 layers. Only a run that uses HTTP/2 loads this."""

from typing import Any

from . import mitm_adapter  # It must prepare the layers' package first.

# isort: split
import h2.connection
import mitmproxy.proxy.layers.http._http2 as _http2
from h2.config import H2Configuration
from h2.errors import ErrorCodes
from h2.events import StreamReset
from hyperframe.frame import GoAwayFrame
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

# What an HTTP/2 peer may send ahead on one stream, and on all of a connection's streams.
# Not a round size: Node's server resets a stream whose body ends just as the window shuts.
STREAM_WINDOW = 2**20 - 1
CONNECTION_WINDOW = 16 * STREAM_WINDOW


def new_layer(*, serves: bool) -> "Http2":
    layer = (Http2Server if serves else Http2Client)(mitm_adapter.new_context())
    layer.h2_conn = layer.windows = FlowControlledH2Connection(layer.h2_conf)
    return layer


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

    @property
    def has_room(self) -> bool:
        return False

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
