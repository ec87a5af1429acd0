"""Masks the secrets that a server reflects, in a response's head, body and trailers."""

import asyncio
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from ...util.decompress import CODINGS, Decompressor
from ..http import headers
from ..http import mitm_adapter as mitm
from ..http.mitm_adapter import http
from ..rewriter import Rewriter, chained
from .masks import FrameMasker, Masker, Masks, grpc_header, websocket_header

# What a compressed body may expand to in one turn of the loop.
PIECE = 256 * 1024

BodyEvent = (
    mitm.ResponseData
    | mitm.ResponseTrailers
    | mitm.ResponseEndOfMessage
    | mitm.ResponseProtocolError
)

_OFFERS = (b"accept-encoding", b"grpc-accept-encoding", b"sec-websocket-extensions")
_CODINGS = (b"content-encoding", b"transfer-encoding")


def ask_for_uncompressed(request: http.Request) -> None:
    is_grpc = headers.is_grpc(request)
    headers.remove(request, *_OFFERS)
    request.data.headers.fields += ((_OFFERS[is_grpc], b"identity"),)


def mask_response(
    masks: Masks,
    request: http.Request,
    response: http.Response,
    sink: "ResponseSink",
    then: Rewriter | None = None,
) -> "ResponseMasker | None":
    """Masks the head, and returns what any body must pass through. Raises `ValueError`.

    `then` rewrites the masked body further, and may change its length.
    """
    mask_head(masks, response)
    status = response.status_code
    if status < 200:
        return None
    bodiless = status in headers.NO_BODY or request.data.method.upper() == b"HEAD"
    masker = FrameMasker(masks, grpc_header) if headers.is_grpc(response) else Masker(masks)
    decompressor = None if bodiless else _decompressor(request, response)
    if then and not bodiless:
        _forget_length(request, response)
    return ResponseMasker(masks, chained(masker, then), decompressor, sink)


def mask_head(masks: Masks, response: http.Response) -> None:
    if _mask_headers(masks, response.data.headers, response.data.reason):
        response.data.reason = masks.apply(response.data.reason)


def masker_after_upgrade(masks: Masks, protocol: str) -> Rewriter:
    return FrameMasker(masks, websocket_header) if protocol == "WebSocket" else Masker(masks)


class ResponseSink(Protocol):
    def dispatch(self, event: mitm.HttpEvent) -> None: ...

    def apply_backpressure(self) -> None:
        """Pauses or resumes the response. It must call `ResponseMasker.throttle`."""


class ResponseMasker:
    """Masks a plain body at once, and decodes a compressed one as fast as the client reads."""

    def __init__(
        self,
        masks: Masks,
        masker: Rewriter,
        decompressor: Decompressor | None,
        sink: ResponseSink,
    ) -> None:
        self._masks, self._masker, self._sink = masks, masker, sink
        self._decompressor = decompressor
        self._queue: deque[Iterator[mitm.HttpEvent]] = deque()
        self._due: asyncio.Handle | None = None
        self._stopped = self._closed = False

    def put(self, event: mitm.HttpEvent) -> None:
        if self._closed:
            return
        if self._decompressor:
            self._queue.append(self._masked(event))
            self._sink.apply_backpressure()
        else:
            dispatch = self._sink.dispatch  # It may close this.
            for masked in self._masked(event):
                dispatch(masked)

    def throttle(self, stopped: bool) -> bool:
        """Stops or restarts the output. Returns whether the server must be stopped."""
        self._stopped = stopped
        if self._queue and not stopped and not self._due:
            self._due = asyncio.get_running_loop().call_soon(self._turn)
        return stopped or bool(self._queue)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._queue.clear()
            del self._sink  # It refers to this, so only the collector could free the two.

    def _turn(self) -> None:
        self._due, passed = None, 0
        while self._queue and not self._stopped and passed < PIECE:
            if (event := next(self._queue[0], None)) is not None:
                passed += len(event.data) if isinstance(event, mitm.ResponseData) else 0
                self._sink.dispatch(event)
            else:
                self._queue.popleft()
        if not self._closed:
            self._sink.apply_backpressure()

    def _masked(self, event: mitm.HttpEvent) -> Iterator[mitm.HttpEvent]:
        decompressor, stream = self._decompressor, event.stream_id
        try:
            if isinstance(event, mitm.ResponseData):
                data = event.data
                for piece in decompressor.pieces(data, PIECE) if decompressor else [data]:
                    yield mitm.ResponseData(stream, self._masker.feed(piece))
                return
            if not isinstance(event, mitm.ResponseProtocolError):
                if decompressor and not decompressor.whole:
                    raise ValueError("its compressed body is cut short")
                if rest := self._masker.end():
                    yield mitm.ResponseData(stream, rest)
            if isinstance(event, mitm.ResponseTrailers):
                _mask_headers(self._masks, event.trailers)
            yield event
        except ValueError as error:
            yield mitm.ResponseProtocolError(stream, str(error), mitm.ErrorCode.KILL)


def _mask_headers(masks: Masks, block: http.Headers, beside: bytes = b"") -> bool:
    """Masks headers. Returns whether they, or the text `beside` them, held a secret."""
    joined = b"\n".join([beside, *chain.from_iterable(block.fields)])
    if masks.apply(joined) is joined:
        return False
    block.fields = tuple((masks.apply(k), masks.apply(v)) for k, v in block.fields)
    return True


def _decompressor(request: http.Request, response: http.Response) -> Decompressor | None:
    """Returns the decompressor of a compressed body, and rewrites the head for the decoded body."""
    named = b",".join([value for name in _CODINGS for value in headers.values(response, name)])
    words = named.lower().replace(b",", b" ").split()
    codings = [word for word in words if word not in (b"identity", b"chunked")]
    if not codings:
        return None
    if len(codings) > 1 or codings[0] not in CODINGS or response.status_code == 206:
        raise ValueError("its encoding could hide a granted secret")
    _forget_length(request, response)
    return Decompressor(codings[0])


def _forget_length(request: http.Request, response: http.Response) -> None:
    """Rewrites the head for a plain body whose length is unknown."""
    headers.remove(response, b"content-length", *_CODINGS)
    if response.is_http11 and request.is_http11:
        headers.frame_for_http1(response)
