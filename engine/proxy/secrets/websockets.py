"""Searches the messages that a client sends on a WebSocket, and restores a model's replies."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from ...llm.decoder import ApiDecoder
from ...llm.framing import MESSAGE_LIMIT, Budget, MessageBuffer
from ...util.websocket import DAMAGE, Fragment, FragmentReader, frame
from ..request_log import TrackedRequest
from .replies import EventRestorer
from .review import RunSecrets, SecretReview


class _Messages:
    """Gathers one direction's messages while `is_wanted`. Otherwise it only keeps in step."""

    def __init__(self, budget: Budget, is_wanted: Callable[[], object], from_server: bool) -> None:
        self._reader: FragmentReader | None = FragmentReader(MESSAGE_LIMIT, from_server=from_server)
        self._is_wanted, self._from_server = is_wanted, from_server
        self._payload, self._raw = MessageBuffer(budget), MessageBuffer(budget)
        self._gathers: bool | None = None
        self._has_rewritten = False

    def feed(self, data: bytes) -> Iterator[Fragment | bytes]:
        """Yields whole messages, and bytes that just go on. Raises ValueError."""
        if not self._reader:
            yield data
            return
        try:
            yield from filter(None, map(self._take, self._reader.feed(data)))
        except (*DAMAGE, ValueError) as error:
            if self._gathers or self._is_wanted():
                raise ValueError(f"its WebSocket cannot be read: {error}") from None
            yield self._reader.unread
            self._reader = None

    def write(self, message: Fragment, payload: bytes | None) -> bytes:
        """Frames a message's new payload, or for None its own.

        A compressed message refers to those before it, so once one has changed, none is compressed.
        """
        self._has_rewritten |= payload is not None
        if payload is None and not (message.is_compressed and self._has_rewritten):
            return message.raw
        return frame(message.opcode, payload or message.payload, masked=not self._from_server)

    def release(self) -> None:
        self._payload.take()
        self._raw.take()

    def _take(self, fragment: Fragment) -> Fragment | bytes | None:
        if fragment.opcode.iscontrol():
            return fragment.raw
        gathers = bool(self._is_wanted()) if self._gathers is None else self._gathers
        self._gathers = None if fragment.is_last else gathers
        if not gathers:
            return fragment.raw
        self._payload.add(fragment.payload)
        self._raw.add(fragment.raw)
        if not fragment.is_last:
            return None
        return fragment._replace(payload=bytes(self._payload.take()), raw=bytes(self._raw.take()))


class OutboundMessages:
    def __init__(
        self, secrets: RunSecrets, tracked: TrackedRequest, api: type[ApiDecoder] | None
    ) -> None:
        self._secrets, self._tracked, self._api = secrets, tracked, api
        known = secrets.known
        self._messages = _Messages(secrets.budget, lambda: known or known.catch_up(), False)
        self._queue: deque[Fragment | bytes] = deque()

    def feed(self, data: bytes, send: Callable[[bytes], None]) -> Coroutine[Any, Any, None] | None:
        """Sends what needs no search. Returns the work that sends the rest, if there is any.

        Nothing more may be fed until that is done. It raises `Refusal` if a secret is denied.
        """
        self._queue += self._messages.feed(data)
        while self._queue and isinstance(first := self._queue[0], bytes):
            send(first)
            self._queue.popleft()
        return self._drain(send) if self._queue else None

    def release(self) -> None:
        self._messages.release()

    async def _drain(self, send: Callable[[bytes], None]) -> None:
        await self._secrets.catch_up()
        while self._queue:
            if isinstance(item := self._queue.popleft(), Fragment):
                review = SecretReview(self._secrets, self._tracked, self._api)
                payload = await review.message(item.payload, "WebSocket message")
                item = self._messages.write(item, None if payload is item.payload else payload)
            send(item)


class MessageRestorer:
    def __init__(self, secrets: RunSecrets) -> None:
        self._events = EventRestorer(stand_ins := secrets.stand_ins)
        self._messages = _Messages(Budget(), lambda: stand_ins.in_text, True)

    def feed(self, data: bytes) -> bytes:
        return b"".join(map(self._restored, self._messages.feed(data)))

    def end(self) -> bytes:
        return self._events.end()

    def _restored(self, item: Fragment | bytes) -> bytes:
        if isinstance(item, bytes):
            return self._events.feed(b"", lambda _: item)
        return self._events.feed(item.payload, lambda new: self._messages.write(item, new))
