"""Follows the model calls in one HTTP exchange, or on one WebSocket. `at` is when bytes passed."""

from collections import deque
from collections.abc import Callable

from .buffer import Budget, Json, TooLarge
from .decoder import ApiDecoder
from .http_body import BodyDecoder
from .model_call import ModelCall
from .websocket import WebSocketDecoder

# Calls on one WebSocket that wait for their replies, which come in order.
WAITING_LIMIT = 64
CUT_SHORT = "cut_short"

type Begin = Callable[[Json, float], ModelCall]


class HttpReader:
    def __init__(self, api: type[ApiDecoder], begin: Begin, budget: Budget, coding: bytes) -> None:
        self._api, self._begin, self._budget = api, begin, budget
        self._body = BodyDecoder(budget, coding)
        self._call: ModelCall | None = None
        self._status: int | None = None
        self._last_piece = 0.0

    def sent(self, at: float, data: bytes) -> None:
        if self._status is None and not self._body.streamed:
            deque(self._body.feed(data), maxlen=0)

    def sent_all(self, at: float) -> None:
        """Begins the call, once the request has ended and has gone to its server."""
        if self._status is None and not self._body.streamed:
            request = self._body.end()
            if request and self._api.accepts(request):
                self._call = self._begin(request, at)

    def responded(self, at: float, status: int, coding: bytes) -> None:
        self._body.release()
        self._status, self._body = status, BodyDecoder(self._budget, coding)

    def received(self, at: float, data: bytes) -> None:
        self._last_piece = at
        if self._call:
            for message in self._body.feed(data):
                self._call.read(message, at)

    def ended(self, at: float) -> None:
        if call := self._call:
            if message := self._body.end():
                call.read(message, self._last_piece)
            self._call = None
            call.end(at, self._error(call.api))

    def abandon(self, at: float) -> None:
        """Ends its spans with what is known so far, and frees what it holds."""
        self._body.release()
        if self._call:
            self._call.end(at)

    def _error(self, api: ApiDecoder) -> str | None:
        if self._status is None or (api.began and not api.finished):
            return CUT_SHORT
        return str(self._status) if self._status >= 300 else None


class WebSocketReader:
    def __init__(self, api: type[ApiDecoder], begin: Begin, budget: Budget) -> None:
        self._api, self._begin = api, begin
        self._upward = WebSocketDecoder(budget, from_server=False)
        self._downward = WebSocketDecoder(budget, from_server=True)
        self._calls: deque[ModelCall] = deque()
        self._upgraded = False

    def sent(self, at: float, data: bytes) -> None:
        for message in self._upward.feed(data) if self._upgraded else ():
            if self._api.accepts(message):
                if len(self._calls) >= WAITING_LIMIT:
                    raise TooLarge(f"over {WAITING_LIMIT} calls wait on one WebSocket")
                self._calls.append(self._begin(message, at))

    def sent_all(self, at: float) -> None:
        """Does nothing, since the request was only the handshake."""

    def responded(self, at: float, status: int, coding: bytes) -> None:
        self._upgraded = status == 101

    def received(self, at: float, data: bytes) -> None:
        for message in self._downward.feed(data) if self._upgraded else ():
            if self._calls:
                self._calls[0].read(message, at)
                if self._calls[0].api.finished:
                    self._calls.popleft().end(at)

    def ended(self, at: float) -> None:
        while self._calls:
            self._calls.popleft().end(at, CUT_SHORT)

    def abandon(self, at: float) -> None:
        """Ends its spans with what is known so far, and frees what it holds."""
        self._upward.release()
        self._downward.release()
        while self._calls:
            self._calls.popleft().end(at)
