"""Relays bytes both ways, as they come: raw TCP, and what follows an HTTP upgrade."""

from dataclasses import dataclass, field

from .credentials.masks import FrameMasker, Masker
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

    def cut(_: str) -> None:
        tracked.finish()
        client.abort()
        server.abort()

    upward = _Direction(client, server, tracked, None, from_server=False)
    downward = _Direction(server, client, tracked, masker, from_server=True)
    upward.opposite, downward.opposite = downward, upward
    tracked.on_unrecorded = cut
    server.attach(downward)
    client.attach(upward)


@dataclass(eq=False)
class _Direction:
    """Copies one direction of a relayed connection, with back pressure."""

    source: Transport
    sink: Transport
    tracked: TrackedRequest
    masker: Masker | FrameMasker | None
    """Masks what the server sends before anything else sees it."""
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

    def _forward(self, data: bytes) -> None:
        tracked = self.tracked
        if tracked.cut_if_unrecorded():
            return
        (tracked.received if self.from_server else tracked.sent).count(data)
        self.sink.write(data)
        if tap := tracked.tap:
            (tap.received if self.from_server else tap.sent)(data)
        self.source.pause("pipe", self.sink.full)
