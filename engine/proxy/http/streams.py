"""A request's two legs. Each hides whether its connection speaks HTTP/1 or HTTP/2."""

import mitmproxy.proxy.layers.http._events as ev
from mitmproxy import http
from mitmproxy.proxy.layers.http._base import HttpEvent

from ..transport import BUDGET
from . import headers
from .connection import HttpConnection, StreamHandler
from .headers import NO_BODY


class DownstreamStream:
    def __init__(self, peer: HttpConnection, head: ev.RequestHeaders) -> None:
        self._peer = peer
        self._id = head.stream_id
        self._request = head.request
        self._response: http.Response | None = None
        self._has_body = not head.end_stream
        self.asked = False
        """Whether the whole request has arrived."""
        self.answered = False
        """Whether the whole response has been sent."""

    @property
    def uploading(self) -> bool:
        return self._has_body and not self.asked

    @property
    def began(self) -> bool:
        return self._response is not None

    @property
    def congested(self) -> bool:
        return self._peer.congested(self._id)

    def throttle(self, stopped: bool) -> None:
        self._peer.throttle(self._id, stopped)

    def interim(self, response: http.Response) -> None:
        if not self._request.is_http10:
            self._peer.send(ev.ResponseHeaders(self._id, response))

    def head(self, response: http.Response, bodiless: bool) -> None:
        self._response = response
        if response.is_http2 and self._request.is_http11 and response.status_code not in NO_BODY:
            headers.frame_for_http1(response)
        self._peer.send(ev.ResponseHeaders(self._id, response, bodiless))

    def data(self, data: bytes) -> None:
        if data:  # An empty chunk would end the body.
            self._peer.send(ev.ResponseData(self._id, data))

    def trailers(self, trailers: http.Headers) -> None:
        if self._peer.http2:
            self._peer.send(ev.ResponseTrailers(self._id, trailers))

    def end(self, *, ragged: bool = False) -> None:
        """`ragged` passes on that the server ended TLS in a way that could hide a cut."""
        self.answered = True
        self._peer.channel.ragged |= ragged and not self._peer.http2
        self._peer.send(ev.ResponseEndOfMessage(self._id))

    def reply(self, response: http.Response, body: bytes) -> None:
        if self.uploading:
            response.headers["Connection"] = "close"
        self.head(response, not body)
        self.data(body)
        self.end()

    def close(self) -> None:
        """What is left of the request is discarded. A response that is not whole is broken off."""
        peer = self._peer
        if peer.http2 and not self.answered:
            peer.send(ev.ResponseProtocolError(self._id, "", ev.ErrorCode.KILL))
        elif not peer.http2 and (not self.answered or self.uploading):
            peer.close(abort=not self.answered)
        peer.release(self._id)


class UpstreamStream:
    """Until it is opened, it keeps what the client sends."""

    def __init__(self) -> None:
        self.peer: HttpConnection | None = None
        self.answered = False
        self._id = 0
        self._early = bytearray()
        self._trailers: http.Headers | None = None
        self._ended = False
        self._closed = False

    @property
    def congested(self) -> bool:
        return self.peer.congested(self._id) if self.peer else len(self._early) >= BUDGET

    @property
    def ragged(self) -> bool:
        return self.peer is not None and self.peer.channel.ragged

    @property
    def reused(self) -> bool:
        return self._id > 1

    @property
    def unnamed_protocol(self) -> bool:
        """A server that speaks only HTTP/2 may answer an offer of HTTP/1.1 by naming none."""
        tls = self.peer and self.peer.channel.tls
        return tls is not None and tls.protocol is None

    def throttle(self, stopped: bool) -> None:
        if self.peer:
            self.peer.throttle(self._id, stopped)

    def open(
        self, peer: HttpConnection, handler: StreamHandler, request: http.Request, has_body: bool
    ) -> None:
        self.peer, self._id = peer, peer.open_stream(handler)
        if has_body and request.is_http2 and not peer.http2:
            headers.frame_for_http1(request)
        self._send(ev.RequestHeaders(self._id, request, not has_body))
        self.data(bytes(self._early))
        self._early.clear()
        if self._ended:
            self.end()

    def data(self, data: bytes) -> None:
        if self._closed or not data:  # An empty chunk would end the body.
            return
        if not self.peer:
            self._early += data
        else:
            self._send(ev.RequestData(self._id, data))

    def trailers(self, trailers: http.Headers) -> None:
        self._trailers = trailers

    def end(self) -> None:
        self._ended = True
        if self._trailers and self.peer and self.peer.http2:
            self._send(ev.RequestTrailers(self._id, self._trailers))
        self._send(ev.RequestEndOfMessage(self._id))

    def close(self) -> None:
        """Leaves the connection fit for another request, or closes it."""
        self._closed = True
        self._early.clear()
        if not (peer := self.peer):
            return
        whole = self._ended and self.answered
        if peer.http2 and not whole:
            self._send(ev.RequestProtocolError(self._id, "", ev.ErrorCode.CANCEL))
        self.peer = None
        peer.release(self._id)
        if not peer.http2 and not whole:
            peer.close(abort=True)

    def _send(self, event: HttpEvent) -> None:
        if self.peer and self._id in self.peer.streams:
            self.peer.send(event)
