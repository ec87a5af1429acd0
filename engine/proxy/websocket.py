"""Holds each message that a client sends on a WebSocket until it has been decided."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from wsproto.frame_protocol import Opcode

from ..llm.decoder import ApiDecoder
from ..llm.framing import MESSAGE_LIMIT, Budget, MessageBuffer
from ..util.websocket import DAMAGE, Fragment, FragmentReader, frame
from .guards import Check, RefusalReply
from .request_log import TrackedRequest
from .secrets.review import RunSecrets, SecretReview


class Messages:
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

    def drop(self) -> None:
        """Notes that a message is left out, which later compressed ones may refer to."""
        self._has_rewritten = True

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
        self,
        secrets: RunSecrets,
        tracked: TrackedRequest,
        api: type[ApiDecoder] | None,
        checks: Sequence[Check],
    ) -> None:
        self._secrets, self._tracked, self._api, self._checks = secrets, tracked, api, checks
        self.answer: Callable[[bytes], None] = lambda _: None
        """Sends a frame to the client. What the server sends must pass through `Interjections`."""
        self._messages = Messages(secrets.budget, lambda: checks or secrets.known, False)
        self._queue: deque[Fragment | bytes] = deque()

    def feed(self, data: bytes, send: Callable[[bytes], None]) -> Coroutine[Any, Any, None] | None:
        """Sends what needs no decision. Returns the work that sends the rest, if there is any.

        Nothing more may be fed until that is done. It raises `Refusal` to end the connection.
        """
        self._secrets.known.refresh()
        self._queue += self._messages.feed(data)
        while self._queue and isinstance(first := self._queue[0], bytes):
            send(first)
            self._queue.popleft()
        return self._drain(send) if self._queue else None

    def release(self) -> None:
        self._messages.release()

    async def _drain(self, send: Callable[[bytes], None]) -> None:
        while self._queue:
            item = self._queue.popleft()
            send(await self._decided(item) if isinstance(item, Fragment) else item)

    async def _decided(self, message: Fragment) -> bytes:
        """Returns the frames to send for a message: none if a guard has answered it."""
        payload, tracked = message.payload, self._tracked
        tracked.message = payload
        try:
            for check in self._checks:
                await check.decide(payload)
            if self._secrets.known:
                review = SecretReview(self._secrets, tracked, self._api)
                payload = await review.message(payload, "WebSocket message")
            for check in self._checks if payload is not message.payload else ():
                check.rewritten(payload)
        except RefusalReply as reply:
            self._messages.drop()
            if reply.body:
                self.answer(frame(Opcode.TEXT, reply.body, masked=False))
            return b""
        finally:
            tracked.message = None
        return self._messages.write(message, None if payload is message.payload else payload)


class Interjections:
    """Puts the proxy's own messages between those of the server, whose stream it follows."""

    def __init__(self) -> None:
        self._messages = Messages(Budget(), lambda: True, True)

    def feed(self, data: bytes) -> bytes:
        """Returns only whole messages, so that another may follow at any time."""
        items = self._messages.feed(data)
        return b"".join(item if isinstance(item, bytes) else item.raw for item in items)

    def end(self) -> bytes:
        return b""
