"""Drives one of mitmproxy's HTTP layers over a transport, and hands its events to their streams."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from ..tls import describe
from ..transport import BUDGET, Transport
from . import mitm_adapter as mitm
from .mitm_adapter import Http1, Http1Server, Http2, Http2Client, HttpEvent, commands, events

# How much of an HTTP/1 head, or of a chunk's header, may arrive without its end.
HEAD_LIMIT = 256 * 1024
# Past this much unsent output, input stops too: pings and denials make output of their own.
BACKLOG_LIMIT = 8 * BUDGET


class StreamHandler(Protocol):
    def handle(self, event: HttpEvent) -> None:
        """Takes one event of the stream. It must not raise."""

    def apply_backpressure(self) -> None:
        """Pauses or resumes the stream's input, when there may be room to send again."""

    def outlives_input(self) -> bool:
        """Returns whether an HTTP/1 client that has just stopped sending is owed its response."""
        ...


class HttpConnection:
    """One HTTP connection, to a client or a server. Events reach their streams in order, after the
    layer has returned, so a stream may send on any connection from inside `handle`."""

    def __init__(self, transport: Transport, *, serves: bool, http2: bool) -> None:
        self.transport = transport
        self.http2 = http2
        self.streams: dict[int, StreamHandler] = {}
        self.on_request: Callable[[mitm.RequestHeaders], None] = lambda _: None
        self.on_close: Callable[[], None] = lambda: None
        self.closed = False
        self.fault: str | None = None
        """Why the connection was given up, if it was for what the other end sent."""
        self.opened = 0
        self._reason = "the connection was closed"
        self._queue: deque[HttpEvent] = deque()
        self._dispatching = False
        self._half_closed = False
        self._layer = mitm.new_layer(serves=serves, http2=http2)

    @property
    def has_room(self) -> bool:
        """Whether a connection to a server can take another request."""
        if self.closed:
            return False
        return self._layer.has_room if isinstance(self._layer, Http2Client) else not self.streams

    def start(self) -> None:
        self.send(events.Start())
        self.transport.attach(self)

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
        if self.transport.full or not isinstance(self._layer, Http2):
            return self.transport.full
        return self._layer.is_blocked(stream_id)

    def throttle(self, stream_id: int, stopped: bool) -> None:
        """Stops or restarts one stream's input. On HTTP/2 the others go on."""
        if self.closed:
            return
        if not isinstance(self._layer, Http2):
            self.transport.pause("stream", stopped)
        elif update := self._layer.throttle(stream_id, stopped):
            self.transport.write(update)

    def detach(self) -> Transport:
        """Gives up an HTTP/1 connection that has turned into something else."""
        assert isinstance(self._layer, Http1)
        self.transport.detach(self._layer.unread())
        self.closed = True
        self.streams.clear()
        self._queue.clear()
        self.on_close()
        return self.transport

    def close(self, reason: str | None = None, *, abort: bool = False) -> None:
        self._shut(reason, abort)
        self._dispatch()

    def send(self, event: events.Event) -> None:
        if self.closed:
            return
        try:
            for command in self._layer.handle_event(event):
                self._execute(command)
            self._check_buffer()
        except Exception as error:
            self.fault = f"HTTP could not be relayed: {error!r}"
            self._shut(self.fault, abort=True)
        self._dispatch()

    def received(self, data: bytes) -> None:
        self.send(events.DataReceived(self._layer.conn, data))
        if self.transport.full and not self.closed:
            self.transport.pause("backlog", self.transport.backlog > BACKLOG_LIMIT)
        if self.http2:  # The data may have opened a window.
            self._apply_backpressure()

    def ended(self, error: Exception | None) -> None:
        half_closed = not error and isinstance(self._layer, Http1Server)
        if half_closed and any(stream.outlives_input() for stream in self.streams.values()):
            self._half_closed = True
            return
        if not error:
            self.send(events.ConnectionClosed(self._layer.conn))
        self.close(describe(error) if error else None, abort=error is not None)

    def drained(self) -> None:
        self.transport.pause("backlog", False)
        self._apply_backpressure()

    def _apply_backpressure(self) -> None:
        for stream in list(self.streams.values()):
            stream.apply_backpressure()

    def _execute(self, command: commands.Command) -> None:
        if isinstance(command, mitm.ReceiveHttp):
            self._queue.append(command.event)
        elif isinstance(command, commands.SendData):
            self.transport.write(command.data)
        elif type(command) is commands.CloseConnection:
            self._shut(None, abort=False)
        elif isinstance(command, commands.Log) and not self.http2:
            self.fault = command.message.removeprefix(":0: ")

    def _check_buffer(self) -> None:
        layer = self._layer
        if not isinstance(layer, Http1) or self.closed:
            return
        over = layer.unread_size > HEAD_LIMIT
        if over and layer.parsing:
            self.fault = f"its headers are longer than {HEAD_LIMIT // 1024} KB"
            self._shut(self.fault, abort=True)
        else:
            self.transport.pause("pipelined", over)

    def _shut(self, reason: str | None, abort: bool) -> None:
        if self.closed:
            return
        self.closed = True
        self._reason = reason or self._reason
        mitm.mark_closed(self._layer)
        if abort:
            self.transport.flush()
            self.transport.abort()
        else:
            self.transport.close()
        self.on_close()

    def _dispatch(self) -> None:
        if self._dispatching:
            return
        self._dispatching = True
        try:
            while self._queue:
                event = self._queue.popleft()
                if isinstance(event, mitm.RequestHeaders):
                    self.on_request(event)
                elif stream := self.streams.get(event.stream_id):
                    stream.handle(event)
            while self.closed and self.streams:
                stream_id, stream = self.streams.popitem()
                stream.handle(mitm.stream_error(self._layer, stream_id, self._reason))
        finally:
            self._dispatching = False
