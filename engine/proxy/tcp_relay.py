"""Relays bytes both ways, as they come: raw TCP, and what follows an HTTP upgrade."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .busy_polling import ReplyTimer
from .origin import Refusal
from .request_log import TrackedRequest
from .rewriter import Rewriter
from .tls import describe
from .transport import Transport

if TYPE_CHECKING:
    from .websocket import OutboundMessages


def join(
    client: Transport,
    server: Transport,
    tracked: TrackedRequest,
    masker: Rewriter | None = None,
    messages: "OutboundMessages | None" = None,
    timer: ReplyTimer | None = None,
) -> None:
    """Relays until both directions have ended, and then finishes `tracked`."""

    def cut(_: str) -> None:
        tracked.finish()
        client.abort()
        server.abort()

    upward = _Direction(client, server, tracked, None, timer, from_server=False)
    downward = _Direction(server, client, tracked, masker, timer, from_server=True)
    upward.opposite, downward.opposite = downward, upward
    tracked.on_unrecorded = cut
    if messages:
        messages.answer = downward.interject
    server.attach(downward)
    client.attach(_Held(upward, messages) if messages else upward)


@dataclass(eq=False)
class _Direction:
    """Copies one direction of a relayed connection, with back pressure."""

    source: Transport
    sink: Transport
    tracked: TrackedRequest
    masker: Rewriter | None
    """Masks what the server sends before anything else sees it."""
    timer: ReplyTimer | None
    from_server: bool
    opposite: "_Direction" = field(init=False)
    done: bool = False

    def received(self, data: bytes) -> None:
        try:
            masked = self.masker.feed(data) if self.masker else data
        except ValueError as error:
            self.ended(error)
            self.source.abort()
        else:
            self._forward(masked)

    def ended(self, error: Exception | None) -> None:
        if error:
            if self.from_server and not self.done:
                self.tracked.upstream_failed(describe(error))
            self.tracked.finish()
            self.sink.flush()
            self.sink.abort()
            return
        if self.masker and (rest := self.masker.end()):
            self._forward(rest)
        self.done = True
        self.sink.write_eof()
        if self.opposite.done:
            self.tracked.finish()
            self.source.close()
            self.sink.close()

    def drained(self) -> None:
        self.sink.pause("pipe", False)
        self.source.pause("interjection", False)

    def interject(self, data: bytes) -> None:
        """Sends bytes of the proxy's own. Their reader is not read while it leaves them unread."""
        if not self.done:
            self.sink.write(data)
            self.sink.pause("interjection", self.sink.full)

    def _forward(self, data: bytes) -> None:
        tracked = self.tracked
        if tracked.cut_if_unrecorded():
            return
        (tracked.received if self.from_server else tracked.sent).count(data)
        self.sink.write(data)
        if self.timer:
            self.sink.flush()
            self.timer.forwarded(self.from_server)
        if tap := tracked.tap:
            (tap.received if self.from_server else tap.sent)(data)
        self.source.pause("pipe", self.sink.full)


class _Held:
    """Stands before the client's direction of a WebSocket, and pauses it during each decision."""

    def __init__(self, direction: _Direction, messages: "OutboundMessages") -> None:
        self._direction, self._messages = direction, messages
        self._task: asyncio.Task[None] | None = None
        self._later = b""
        self._has_ended = False
        direction.tracked.on_finished = self._close

    def received(self, data: bytes) -> None:
        if self._task:
            self._later += data
            self._direction.source.pause("search", True)
            return
        try:
            if work := self._messages.feed(data, self._direction.received):
                self._task = asyncio.create_task(self._search(work))
        except ValueError as error:
            self._refuse(Refusal("malformed", str(error)))

    def ended(self, error: Exception | None) -> None:
        if self._task and not error:
            self._has_ended = True
        else:
            self._direction.ended(error)

    def drained(self) -> None:
        self._direction.drained()

    async def _search(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            self._refuse(error)
            return
        later, self._later, self._task = self._later, b"", None
        self._direction.source.pause("search", False)
        self.received(later)
        if self._has_ended:
            self.ended(None)

    def _refuse(self, error: Exception) -> None:
        self._direction.tracked.refuse(error)
        self._direction.ended(error)
        self._direction.source.abort()

    def _close(self) -> None:
        self._messages.release()
        if self._task:
            self._task.cancel()
