"""The driver: joins a channel to a mitmproxy layer and hands its events to their streams."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from mitmproxy.connection import ConnectionState
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._events import RequestHeaders

from ..tls import describe
from ..transport import BUDGET, Transport
from .mitm_layers import (
    Http1,
    Http1Client,
    Http1Server,
    Http2,
    Http2Client,
    Http2Server,
    new_context,
)

# How much of an HTTP/1 head, or of a chunk's header, may arrive without its end.
HEAD_LIMIT = 256 * 1024
# Past this much unsent output, input stops too: pings and denials make output of their own.
BACKLOG_LIMIT = 8 * BUDGET


class StreamHandler(Protocol):
    def handle(self, event: HttpEvent) -> None:
        """Must not raise."""

    def regulate(self) -> None:
        """There may be room to send again."""

    def outlives_input(self) -> bool:
        """Whether an HTTP/1 client that has just stopped sending is still owed its response."""
        ...


class HttpConnection:
    """One HTTP connection. Events reach their streams after the layer has returned, in order, so a
    stream may send to any peer from inside `handle`."""

    def __init__(self, channel: Transport, *, serves: bool, http2: bool) -> None:
        self.channel = channel
        self.http2 = http2
        self.streams: dict[int, StreamHandler] = {}
        self.on_request: Callable[[RequestHeaders], None] = lambda _: None
        self.on_close: Callable[[], None] = lambda: None
        self.closed = False
        self.fault: str | None = None
        """Why the connection was given up, if it was for what the other end sent."""
        self.opened = 0
        self._reason = "the connection was closed"
        self._queue: deque[HttpEvent] = deque()
        self._dispatching = False
        self._half_closed = False
        kinds = (Http2Client, Http2Server) if http2 else (Http1Client, Http1Server)
        self._layer = kinds[serves](new_context())
        if isinstance(self._layer, Http2):
            self._layer.use_windows()

    @property
    def has_room(self) -> bool:
        """Whether a connection to a server can take another request."""
        if self.closed:
            return False
        return self._layer.has_room if isinstance(self._layer, Http2Client) else not self.streams

    def start(self) -> None:
        self.send(events.Start())
        self.channel.attach(self)

    def open_stream(self, handler: StreamHandler) -> int:
        self.opened += 1
        self.streams[self.opened] = handler
        return self.opened

    def release(self, stream_id: int) -> None:
        self.throttle(stream_id, False)
        self.streams.pop(stream_id, None)
        if isinstance(self._layer, Http2):
            self._layer.forget(stream_id)
        elif self._half_closed and not self.streams and not self._queue:
            self.close()

    def congested(self, stream_id: int) -> bool:
        if self.channel.full or not isinstance(self._layer, Http2):
            return self.channel.full
        return self._layer.wire_id(stream_id) in self._layer.windows.stream_buffers

    def throttle(self, stream_id: int, stopped: bool) -> None:
        """Stops or restarts one stream's input. On HTTP/2 the others go on."""
        if self.closed:
            return
        if not isinstance(self._layer, Http2):
            self.channel.pause("stream", stopped)
            return
        self._layer.windows.withhold(self._layer.wire_id(stream_id), stopped)
        if update := self._layer.windows.data_to_send():
            self.channel.write(update)

    def detach(self) -> Transport:
        """Gives up an HTTP/1 connection that has turned into something else."""
        assert isinstance(self._layer, Http1)
        self.channel.detach(bytes(self._layer.buf))
        self.closed = True
        self.streams.clear()
        self._queue.clear()
        self.on_close()
        return self.channel

    def close(self, reason: str | None = None, *, abort: bool = False) -> None:
        self._shut(reason, abort)
        self._dispatch()

    def send(self, event: events.Event) -> None:
        if self.closed:
            return
        try:
            for command in self._layer.handle_event(event):
                self._obey(command)
            self._check_buffer()
        except Exception as error:
            self.fault = f"HTTP could not be relayed: {error!r}"
            self._shut(self.fault, abort=True)
        self._dispatch()

    def received(self, data: bytes) -> None:
        self.send(events.DataReceived(self._layer.conn, data))
        if self.channel.full and not self.closed:
            self.channel.pause("backlog", self.channel.backlog > BACKLOG_LIMIT)
        if self.http2:  # The data may have opened a window.
            self._regulate()

    def ended(self, error: Exception | None) -> None:
        half_closed = not error and isinstance(self._layer, Http1Server)
        if half_closed and any(stream.outlives_input() for stream in self.streams.values()):
            self._half_closed = True
            return
        if not error:
            self.send(events.ConnectionClosed(self._layer.conn))
        self.close(describe(error) if error else None, abort=error is not None)

    def drained(self) -> None:
        self.channel.pause("backlog", False)
        self._regulate()

    def _regulate(self) -> None:
        for stream in list(self.streams.values()):
            stream.regulate()

    def _obey(self, command: commands.Command) -> None:
        if isinstance(command, ReceiveHttp):
            self._queue.append(command.event)
        elif isinstance(command, commands.SendData):
            self.channel.write(command.data)
        elif type(command) is commands.CloseConnection:
            self._shut(None, abort=False)
        elif isinstance(command, commands.Log) and not self.http2:
            self.fault = command.message.removeprefix(":0: ")

    def _check_buffer(self) -> None:
        layer = self._layer
        if not isinstance(layer, Http1) or self.closed:
            return
        over = len(layer.buf) > HEAD_LIMIT
        if over and layer.parsing:
            self.fault = f"its headers are longer than {HEAD_LIMIT // 1024} KB"
            self._shut(self.fault, abort=True)
        else:
            self.channel.pause("pipelined", over)

    def _shut(self, reason: str | None, abort: bool) -> None:
        if self.closed:
            return
        self.closed = True
        self._reason = reason or self._reason
        self._layer.conn.state = ConnectionState.CLOSED
        if abort:
            self.channel.flush()
            self.channel.abort()
        else:
            self.channel.close()
        self.on_close()

    def _dispatch(self) -> None:
        if self._dispatching:
            return
        self._dispatching = True
        try:
            while self._queue:
                event = self._queue.popleft()
                if isinstance(event, RequestHeaders):
                    self.on_request(event)
                elif stream := self.streams.get(event.stream_id):
                    stream.handle(event)
            while self.closed and self.streams:
                stream_id, stream = self.streams.popitem()
                kind = self._layer.ReceiveProtocolError
                stream.handle(kind(stream_id, self._reason, kind.code))
        finally:
            self._dispatching = False
