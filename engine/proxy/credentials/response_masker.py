"""Stands between a server's response and its stream, which sees the body only once it is masked."""

import asyncio
from collections import deque
from collections.abc import Iterator
from typing import Protocol

import mitmproxy.proxy.layers.http._events as ev
from mitmproxy import http
from mitmproxy.proxy.layers.http._base import HttpEvent

from ...util.decompress import Decoder
from .masks import Masker, Masks
from .websocket_masker import FrameMasker

# What a compressed body may expand to in one turn of the loop.
PIECE = 256 * 1024

Event = ev.ResponseData | ev.ResponseTrailers | ev.ResponseEndOfMessage | ev.ResponseProtocolError


class ResponseSink(Protocol):
    def dispatch(self, event: HttpEvent) -> None: ...

    def regulate(self) -> None:
        """Must call `ResponseMasker.throttle`."""


def mask_headers(masks: Masks, headers: http.Headers) -> None:
    joined = b"\n".join([part for field in headers.fields for part in field])
    if masks.apply(joined) is not joined:
        headers.fields = tuple((masks.apply(k), masks.apply(v)) for k, v in headers.fields)


class ResponseMasker:
    """A plain body passes at once. A compressed one is decoded as fast as the client reads."""

    def __init__(
        self,
        masks: Masks,
        masker: Masker | FrameMasker,
        decoder: Decoder | None,
        outlet: ResponseSink,
    ) -> None:
        self._masks, self._masker, self._decoder, self._outlet = masks, masker, decoder, outlet
        self._queue: deque[Iterator[HttpEvent]] = deque()
        self._due: asyncio.Handle | None = None
        self._stopped = self._closed = False

    def put(self, event: HttpEvent) -> None:
        if self._closed:
            return
        if self._decoder:
            self._queue.append(self._sifted(event))
            self._outlet.regulate()
        else:
            for sifted in self._sifted(event):
                self._outlet.dispatch(sifted)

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
                passed += len(event.data) if isinstance(event, ev.ResponseData) else 0
                self._outlet.dispatch(event)
            else:
                self._queue.popleft()
        if not self._closed:
            self._outlet.regulate()

    def _sifted(self, event: HttpEvent) -> Iterator[HttpEvent]:
        decoder, stream = self._decoder, event.stream_id
        try:
            if isinstance(event, ev.ResponseData):
                for piece in decoder.pieces(event.data, PIECE) if decoder else [event.data]:
                    yield ev.ResponseData(stream, self._masker.feed(piece))
                return
            if not isinstance(event, ev.ResponseProtocolError):
                if decoder and not decoder.whole:
                    raise ValueError("its compressed body is cut short")
                if rest := self._masker.end():
                    yield ev.ResponseData(stream, rest)
            if isinstance(event, ev.ResponseTrailers):
                mask_headers(self._masks, event.trailers)
            yield event
        except ValueError as error:
            yield ev.ResponseProtocolError(stream, str(error), ev.ErrorCode.KILL)
