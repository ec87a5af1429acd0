"""Shows a request's bytes to the model API decoders, which can neither delay nor fail it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from ..record.exchange import Exchange
from .bodies import BodyDecoder
from .decoder import ApiDecoder, TooLarge
from .framing import WebSocketDecoder
from .messages import Json
from .model_call import ModelCall
from .observer import ModelObserver
from .steering import Steering

# Calls on one WebSocket that wait for their replies, which come in order within each lane.
WAITING_LIMIT = 64


class LlmTap:
    """Finds the model call in a POST, or the calls on the WebSocket that a GET opens.

    Call it after passing the bytes on. Each public method defers its private twin until after the
    write that sends them, and gives it `at`, the time when they passed.
    """

    def __init__(
        self,
        models: ModelObserver,
        api: type[ApiDecoder],
        exchange: Exchange,
        coding: bytes,
        outer_calls: tuple[str, ...],
        on_call: Callable[[asyncio.Future[None] | None], None],
    ) -> None:
        """`on_call` must record the request's span, and hold the reply until a checkpoint ends."""
        self._models, self._api, self._exchange = models, api, exchange
        self._outer_calls, self._on_call = outer_calls, on_call
        self._request = BodyDecoder(models.budget, coding) if exchange.method == "POST" else None
        """A POST's body, until the response begins."""
        self._websocket: WebSocketDecoder | None = None
        """What the client sends after an upgrade."""
        self._replies: BodyDecoder | WebSocketDecoder | None = None
        self._calls: deque[ModelCall] = deque()
        self._steering = Steering()
        self._status: int | None = None
        self._last_piece = 0.0
        self._forwarded = self._whole = self._over = False
        self.pause_reply: Callable[[bool], None] = lambda _paused: None
        """Stops or resumes the reading from the server."""
        self.has_called = False
        """Whether a `model/call` span stands for the request."""

    @property
    def is_over(self) -> bool:
        """Whether decoding has ended, as it does at a fault or a limit."""
        return self._over

    def sent(self, data: bytes) -> None:
        (self._before_reply if self._websocket else self._soon)(self._sent, data)

    def sent_all(self) -> None:
        self._whole = True
        if self._forwarded:
            self._before_reply(self._sent_all)

    def forwarded(self) -> None:
        """Notes that the request has gone to its server. If it had to wait, it may have ended."""
        if self._whole and not self._forwarded:
            self._before_reply(self._sent_all)
        self._forwarded = True

    def responded(self, status: int, coding: bytes) -> None:
        self._soon(self._responded, status, coding)

    def received(self, data: bytes) -> None:
        """Reads response bytes, dated when the loop woke: the agent may have acted on them."""
        since_waking = time.monotonic() - asyncio.get_running_loop().time()
        self._soon(self._received, data, ago=since_waking)

    def close(self) -> None:
        self._soon(self._close)
        self._soon(self._stop)

    def _sent(self, at: float, data: bytes) -> None:
        if self._websocket:
            for message in self._websocket.feed(data):
                self._begin_call(self._steering.sent(message), at)
        elif self._request and not self._request.streamed:
            deque(self._request.feed(data), maxlen=0)

    def _sent_all(self, at: float) -> None:
        if self._request and not self._request.streamed and (message := self._request.end()):
            self._begin_call(message, at)

    def _responded(self, at: float, status: int, coding: bytes) -> None:
        self._status, budget = status, self._models.budget
        if self._request:
            self._request.release()
            self._request = None
            self._replies = BodyDecoder(budget, coding, many=True) if self._calls else None
        elif status == 101:
            self._websocket = WebSocketDecoder(budget, from_server=False)
            self._replies = WebSocketDecoder(budget, from_server=True)

    def _received(self, at: float, data: bytes) -> None:
        self._last_piece = at
        for message in self._replies.feed(data) if self._replies else ():
            if self._websocket:
                self._read_in_lane(message, at)
            elif self._calls:
                self._calls[0].read(message, at)

    def _read_in_lane(self, event: Json, at: float) -> None:
        """Gives a WebSocket's event to the oldest call with its `stream_id`."""
        lane = event.get("stream_id")
        waiting = (call for call in self._calls if call.lane == lane)
        call = next(waiting, None)
        if request := self._steering.received(event, awaited=call is not None):
            self._begin_call(request, at)
            call = self._calls[-1]
        if call:
            call.read(event, at)
            if call.api.finished:
                self._calls.remove(call)
                call.end(at)

    def _close(self, at: float) -> None:
        if isinstance(self._replies, BodyDecoder) and (message := self._replies.end()):
            self._calls[0].read(message, self._last_piece)
        while self._calls:
            call = self._calls.popleft()
            call.end(at, self._error(call.api))

    def _error(self, api: ApiDecoder) -> str | None:
        if self._websocket or self._status is None or (api.began and not api.finished):
            return "cut_short"
        return str(self._status) if self._status >= 300 else None

    def _begin_call(self, request: Json, at: float) -> None:
        if not self._api.accepts(request):
            return
        if len(self._calls) >= WAITING_LIMIT:
            raise TooLarge(f"over {WAITING_LIMIT} calls wait on one WebSocket")
        models, api = self._models, self._api()
        call = ModelCall(models, api, self._exchange, self._outer_calls, request, at)
        self._on_call(models.tools.model_called(at))
        self._open(call)

    def _open(self, call: ModelCall) -> None:
        call.open()
        self._calls.append(call)
        self.has_called = True

    def _before_reply(self, step: Callable[..., None], *arguments: object) -> None:
        """Defers a step that may begin a call. uvloop may read sockets before it runs, and a reply
        that came so soon would pass before `on_call` could hold it for the checkpoint."""
        self.pause_reply(True)
        self._soon(step, *arguments)
        self._models.defer(partial(self.pause_reply, False))

    def _soon(self, step: Callable[..., None], *arguments: object, ago: float = 0) -> None:
        if not self._over:
            self._models.defer(partial(self._take, step, time.time() - ago, *arguments))

    def _take(self, step: Callable[..., None], at: float, *arguments: object) -> None:
        try:
            if not self._over:
                step(at, *arguments)
        except Exception as error:
            self._models.note_fault(self._exchange, error)
            if self._websocket or (self._forwarded and not self._calls):
                self._add_unread_call(at)
            self._stop(at)

    def _add_unread_call(self, at: float) -> None:
        """Lets an empty call stand for what is billed unseen, so no total passes for the whole."""
        call = ModelCall(self._models, self._api(), self._exchange, self._outer_calls, {}, at)
        self._open(call)

    def _stop(self, at: float) -> None:
        """Ends the spans with what is known so far, and frees what the decoders hold."""
        self._over = True
        for decoder in filter(None, (self._request, self._websocket, self._replies)):
            decoder.release()
        while self._calls:
            self._calls.popleft().end(at)
