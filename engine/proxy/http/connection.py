"""Drives one of mitmproxy's HTTP layers over a transport, and hands its events to their streams."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from ..tls import describe
from ..transport import BUDGET, Transport
from . import mitm_adapter as mitm
from .mitm_adapter import Http1, Http1Client, Http1Server, HttpEvent, commands, events

if TYPE_CHECKING:
    from .mitm_http2 import Http2

# How much of an HTTP/1 head, or of a chunk's header, may arrive without its end.
HEAD_LIMIT = 256 * 1024
# Past this much unsent output, input stops too: pings and denials make output of their own.
BACKLOG_LIMIT = 8 * BUDGET
# The events of a read this small wait until the loop's other reads are parsed. Each stage's code
# then stays in the processor's caches. A larger read may need its sender paused at once.
SMALL_READ = 8 * 1024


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
        self._call_soon = asyncio.get_running_loop().call_soon
        self._dispatching = False
        self._half_closed = False
        self._is_over_limit = False
        self._serves = serves
        self._http1: Http1 | None = None
        self._http2: Http2 | None = None
        if http2:
            from .mitm_http2 import new_layer

            self._layer = self._http2 = new_layer(serves=serves)
        else:
            self._layer = self._http1 = (Http1Server if serves else Http1Client)(mitm.new_context())
        self._handle = mitm.handler_of(self._layer)

    @property
    def has_room(self) -> bool:
        """Whether a connection to a server can take another request."""
        if self.closed:
            return False
        return self._http2.has_room if self._http2 else not self.streams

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
        if self._http2:
            self._http2.forget(stream_id)
        elif self._half_closed and not self.streams and not self._queue:
            self.close()

    def congested(self, stream_id: int) -> bool:
        if self.transport.full or not self._http2:
            return self.transport.full
        return self._http2.is_blocked(stream_id)

    def throttle(self, stream_id: int, stopped: bool) -> None:
        """Stops or restarts one stream's input. On HTTP/2 the others go on."""
        if self.closed:
            return
        if not self._http2:
            self.transport.pause("stream", stopped)
        elif update := self._http2.throttle(stream_id, stopped):
            self.transport.write(update)

    def detach(self) -> Transport:
        """Gives up an HTTP/1 connection that has turned into something else."""
        assert self._http1
        self.transport.detach(self._http1.unread())
        self.closed = True
        self.streams.clear()
        self._queue.clear()
        self.on_close()
        return self.transport

    def close(self, reason: str | None = None, *, abort: bool = False) -> None:
        self._shut(reason, abort)
        self._dispatch()

    def send(self, event: events.Event) -> None:
        if not self.closed:
            # Events that wait have their dispatch coming, and must not interrupt the sender.
            were_waiting = bool(self._queue)
            self._run(event, self._is_over_limit)
            if self.closed or (self._queue and not were_waiting):
                self._dispatch()

    def received(self, data: bytes) -> None:
        if not self.closed:
            self._run(events.DataReceived(self._layer.conn, data), may_be_over_limit=True)
        if self.closed or len(data) > SMALL_READ:
            self._dispatch()
        elif self._queue:
            self._call_soon(self._dispatch)
        if self.transport.full and not self.closed:
            self.transport.pause("backlog", self.transport.backlog > BACKLOG_LIMIT)
        if self.http2:  # The data may have opened a window.
            self._apply_backpressure()

    def ended(self, error: Exception | None) -> None:
        self._dispatch()
        half_closed = not error and self._serves and not self.http2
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

    def _run(self, event: events.Event, may_be_over_limit: bool) -> None:
        """Gives the layer an event, writes its output, and queues the events that it yields."""
        try:
            for command in self._handle(event):
                if type(command) is mitm.ReceiveHttp:
                    self._queue.append(command.event)
                elif type(command) is commands.SendData:
                    self.transport.write(command.data)
                else:
                    self._execute(command)
            layer = may_be_over_limit and self._http1
            if layer and (self._is_over_limit or layer.unread_size > HEAD_LIMIT):
                self._check_buffer(layer)
        except Exception as error:
            self.fault = f"HTTP could not be relayed: {error!r}"
            self._shut(self.fault, abort=True)

    def _execute(self, command: commands.Command) -> None:
        if type(command) is commands.CloseConnection:
            self._shut(None, abort=False)
        elif isinstance(command, commands.Log) and not self.http2:
            self.fault = command.message.removeprefix(":0: ")

    def _check_buffer(self, layer: Http1) -> None:
        if self.closed:
            return
        over = self._is_over_limit = layer.unread_size > HEAD_LIMIT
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
