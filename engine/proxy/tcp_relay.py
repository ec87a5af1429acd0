"""Relays bytes both ways, as they come: raw TCP, and what follows an HTTP upgrade."""

from collections.abc import Callable

from .credentials.frame_masker import FrameMasker
from .credentials.masks import Masker
from .request_log import TrackedRequest
from .tls import describe
from .transport import Transport


def join(
    client: Transport,
    server: Transport,
    tracked: TrackedRequest,
    masker: Masker | FrameMasker | None = None,
) -> None:
    """Relays until both directions have ended, and then finishes `tracked`."""

    def client_failed(_: Exception) -> None:
        tracked.finish()

    def server_failed(error: Exception) -> None:
        if not downward.done:
            tracked.upstream_failed(describe(error))
        tracked.finish()

    def cut(_: str) -> None:
        tracked.finish()
        client.abort()
        server.abort()

    def half_ended() -> None:
        if upward.done and downward.done:
            tracked.finish()
            client.close()
            server.close()

    upward = _Direction(client, server, tracked, tracked.sent.count, half_ended, client_failed)
    downward = _Direction(
        server, client, tracked, tracked.received.count, half_ended, server_failed
    )
    if tracked.tap:
        upward.passed, downward.passed = tracked.tap.sent, tracked.tap.received
    tracked.on_unrecorded = cut
    server.attach(_Masked(downward, masker, server) if masker else downward)
    client.attach(upward)


class _Direction:
    """Copies one direction of a relayed connection, with back pressure."""

    def __init__(
        self,
        source: Transport,
        sink: Transport,
        tracked: TrackedRequest,
        observe: Callable[[bytes], None],
        on_end: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._source, self._sink, self._tracked = source, sink, tracked
        self._observe, self._on_end, self._on_error = observe, on_end, on_error
        self.done = False
        self.passed: Callable[[bytes], None] = lambda _: None

    def received(self, data: bytes) -> None:
        if self._tracked.cut_if_unrecorded():
            return
        self._observe(data)
        self._sink.write(data)
        self.passed(data)
        self._source.pause("pipe", self._sink.full)

    def ended(self, error: Exception | None) -> None:
        if error:
            self._on_error(error)
            self._sink.flush()
            self._sink.abort()
        else:
            self.done = True
            self._sink.write_eof()
            self._on_end()

    def drained(self) -> None:
        self._sink.pause("pipe", False)


class _Masked:
    """Masks what the server sends before anything else sees it."""

    def __init__(self, onward: _Direction, masker: Masker | FrameMasker, server: Transport) -> None:
        self._onward, self._masker, self._server = onward, masker, server
        self.drained = onward.drained

    def received(self, data: bytes) -> None:
        try:
            masked = self._masker.feed(data)
        except ValueError as error:
            self._onward.ended(error)
            self._server.abort()
        else:
            self._onward.received(masked)

    def ended(self, error: Exception | None) -> None:
        if not error and (rest := self._masker.end()):
            self._onward.received(rest)
        self._onward.ended(error)
