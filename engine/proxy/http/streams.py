"""Sends on the client's and the server's side of a request, whichever HTTP version each speaks."""

from ..transport import BUDGET
from . import headers
from . import mitm_adapter as mitm
from .connection import HttpConnection, StreamHandler
from .headers import NO_BODY
from .mitm_adapter import http


class DownstreamStream:
    """Sends one request's response to the client."""

    def __init__(self, connection: HttpConnection, head: mitm.RequestHeaders) -> None:
        self._connection = connection
        self._id = head.stream_id
        self._request = head.request
        self._response: http.Response | None = None
        self._has_body = not head.end_stream
        self.request_done = False
        """Whether the whole request has arrived."""
        self.response_done = False
        """Whether the whole response has been sent."""
        self.must_close = False
        """Whether the client's `Connection: close` was kept from the server."""

    @property
    def uploading(self) -> bool:
        return self._has_body and not self.request_done

    @property
    def response_started(self) -> bool:
        return self._response is not None

    @property
    def congested(self) -> bool:
        return self._connection.congested(self._id)

    def throttle(self, stopped: bool) -> None:
        self._connection.throttle(self._id, stopped)

    def interim(self, response: http.Response) -> None:
        if not self._request.is_http10:
            self._connection.send(mitm.ResponseHeaders(self._id, response))

    def head(self, response: http.Response, bodiless: bool) -> None:
        self._response = response
        if self.must_close:
            response = headers.copy_of(response)  # The server's connection reads the original.
            headers.remove(response, b"connection", b"keep-alive")
            response.data.headers.fields += ((b"Connection", b"close"),)
        if response.is_http2 and self._request.is_http11 and response.status_code not in NO_BODY:
            headers.frame_for_http1(response)
        self._connection.send(mitm.ResponseHeaders(self._id, response, bodiless))

    def data(self, data: bytes) -> None:
        if data:  # An empty chunk would end the body.
            self._connection.send(mitm.ResponseData(self._id, data))

    def trailers(self, trailers: http.Headers) -> None:
        if self._connection.http2:
            self._connection.send(mitm.ResponseTrailers(self._id, trailers))

    def end(self, *, unclean_eof: bool = False) -> None:
        """Ends the response. `unclean_eof` passes on that the server ended TLS without
        close_notify, which could hide a truncation."""
        self.response_done = True
        self._connection.transport.unclean_eof |= unclean_eof and not self._connection.http2
        self._connection.send(mitm.ResponseEndOfMessage(self._id))

    def reply(self, response: http.Response, body: bytes) -> None:
        if self.uploading:
            response.headers["Connection"] = "close"
        self.head(response, not body)
        self.data(body)
        self.end()

    def close(self) -> None:
        """Discards what is left of the request, and breaks off a response that is not whole."""
        connection = self._connection
        if connection.http2 and not self.response_done:
            connection.send(mitm.ResponseProtocolError(self._id, "", mitm.ErrorCode.KILL))
        elif not connection.http2 and (not self.response_done or self.uploading):
            connection.close(abort=not self.response_done)
        connection.release(self._id)


class UpstreamStream:
    """Sends one request to its server. Until it is opened, it buffers what the client sends."""

    def __init__(self) -> None:
        self.connection: HttpConnection | None = None
        self.response_done = False
        self.closed = False
        self._id = 0
        self._early = bytearray()
        self._trailers: http.Headers | None = None
        self._ended = False

    @property
    def congested(self) -> bool:
        return (
            self.connection.congested(self._id) if self.connection else len(self._early) >= BUDGET
        )

    @property
    def unclean_eof(self) -> bool:
        return self.connection is not None and self.connection.transport.unclean_eof

    @property
    def reused(self) -> bool:
        return self._id > 1

    @property
    def unnamed_protocol(self) -> bool:
        """Whether ALPN named no protocol, as a server of HTTP/2 alone may when offered HTTP/1.1."""
        tls = self.connection and self.connection.transport.tls
        return tls is not None and tls.protocol is None

    def throttle(self, stopped: bool) -> None:
        if self.connection:
            self.connection.throttle(self._id, stopped)

    def open(
        self,
        connection: HttpConnection,
        handler: StreamHandler,
        request: http.Request,
        has_body: bool,
    ) -> None:
        self.connection, self._id = connection, connection.open_stream(handler)
        if has_body and request.is_http2 and not connection.http2:
            headers.frame_for_http1(request)
        self._send(mitm.RequestHeaders(self._id, request, not has_body))
        if self._early:
            self.data(bytes(self._early))
            self._early.clear()
        if self._ended:
            self.end()

    def data(self, data: bytes) -> None:
        if self.closed or not data:  # An empty chunk would end the body.
            return
        if not self.connection:
            self._early += data
        else:
            self._send(mitm.RequestData(self._id, data))

    def trailers(self, trailers: http.Headers) -> None:
        self._trailers = trailers

    def end(self) -> None:
        self._ended = True
        if self._trailers and self.connection and self.connection.http2:
            self._send(mitm.RequestTrailers(self._id, self._trailers))
        self._send(mitm.RequestEndOfMessage(self._id))

    def close(self) -> None:
        """Leaves the connection fit for another request, or closes it."""
        self.closed = True
        self._early.clear()
        if not (connection := self.connection):
            return
        whole = self._ended and self.response_done
        if connection.http2 and not whole:
            self._send(mitm.RequestProtocolError(self._id, "", mitm.ErrorCode.CANCEL))
        self.connection = None
        connection.release(self._id)
        if not connection.http2 and not whole:
            connection.close(abort=True)

    def _send(self, event: mitm.HttpEvent) -> None:
        if self.connection and self._id in self.connection.streams:
            self.connection.send(event)
