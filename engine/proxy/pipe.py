"""Relays bytes both ways, unread: raw TCP, and what follows an HTTP upgrade."""

from collections.abc import Callable

from .channel import Channel
from .ledger import Entry
from .tls import describe


def join(client: Channel, server: Channel, entry: Entry) -> None:
    """Relays until both directions have ended, and then finishes `entry`."""

    def client_failed(_: Exception) -> None:
        entry.finish()

    def server_failed(error: Exception) -> None:
        if not downward.done:
            entry.upstream_failed(describe(error))
        entry.finish()

    def half_ended() -> None:
        if upward.done and downward.done:
            entry.finish()
            client.close()
            server.close()

    upward = _Direction(client, server, entry.sent.count, half_ended, client_failed)
    downward = _Direction(server, client, entry.received.count, half_ended, server_failed)
    server.attach(downward)
    client.attach(upward)


class _Direction:
    def __init__(
        self,
        source: Channel,
        sink: Channel,
        observe: Callable[[bytes], None],
        on_end: Callable[[], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._source, self._sink = source, sink
        self._observe, self._on_end, self._on_error = observe, on_end, on_error
        self.done = False

    def received(self, data: bytes) -> None:
        self._observe(data)
        self._sink.write(data)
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
