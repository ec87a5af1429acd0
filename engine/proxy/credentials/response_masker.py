"""Masks the secrets in a response's body and trailers before its flow sees them."""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from mitmproxy import http

from ...util.decompress import Decompressor
from ..http import mitm_adapter as mitm
from .frame_masker import FrameMasker
from .masks import Masker, Masks

# What a compressed body may expand to in one turn of the loop.
PIECE = 256 * 1024

BodyEvent = (
    mitm.ResponseData
    | mitm.ResponseTrailers
    | mitm.ResponseEndOfMessage
    | mitm.ResponseProtocolError
)


class ResponseSink(Protocol):
    def dispatch(self, event: mitm.HttpEvent) -> None: ...

    def apply_backpressure(self) -> None:
        """Pauses or resumes the response. It must call `ResponseMasker.throttle`."""


def mask_headers(masks: Masks, headers: http.Headers) -> None:
    joined = b"\n".join([part for field in headers.fields for part in field])
    if masks.apply(joined) is not joined:
        headers.fields = tuple((masks.apply(k), masks.apply(v)) for k, v in headers.fields)


class ResponseMasker:
    """Masks a plain body at once, and decodes a compressed one as fast as the client reads."""

    def __init__(
        self,
        masks: Masks,
        masker: Masker | FrameMasker,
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
            for masked in self._masked(event):
                self._sink.dispatch(masked)

    def throttle(self, stopped: bool) -> bool:
        """Stops or restarts the output. Returns whether the server must be stopped."""
        self._stopped = stopped
        if self._queue and not stopped and not self._due:
            self._due = asyncio.get_running_loop().call_soon(self._turn)
        return stopped or bool(self._queue)

    def close(self) -> None:
        self._closed = True
        self._queue.clear()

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
                mask_headers(self._masks, event.trailers)
            yield event
        except ValueError as error:
            yield mitm.ResponseProtocolError(stream, str(error), mitm.ErrorCode.KILL)
