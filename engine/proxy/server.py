"""The proxy as the supervisor sees it."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..approvals.authorizer import Gate
from ..config.settings import Settings
from ..credentials.vault import Credential
from ..llm.observer import Observer
from ..model.cause import Cause
from ..policy.hosts import normalise
from ..record.exchange import InFlight
from ..record.writer import Recorder
from . import lean as lean
from .arrival import Arrival
from .authority import Authority
from .channel import Channel
from .dialler import Dialler
from .ledger import Ledger
from .secrecy.custody import Custody
from .services import Services
from .synthetic import Names
from .target import Target
from .tls import Contexts

# Time for the last bytes of a command that has exited to reach their server.
CLOSING_GRACE = 0.2


class Proxy:
    """Its constructor raises `CrenelError` for a bad upstream proxy or CA, and needs no loop."""

    def __init__(
        self,
        settings: Settings,
        gate: Gate,
        recorder: Recorder,
        authority: Authority,
        parent_span: str,
        credentials: Sequence[Credential] = (),
        models: Observer | None = None,
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._names = Names()
        self._channels: set[Channel] = set()
        self._closed = False
        models = models or Observer(recorder)
        self._ledger = Ledger(gate, recorder, parent_span, lambda: self.on_change(), models)
        contexts = Contexts(authority, settings.upstream_ca)
        dialler = Dialler(settings, gate, contexts, self._channels)
        others = dialler.chain.secrets
        custody = Custody(credentials, others, recorder) if credentials or others else None
        self._services = Services(self._ledger, contexts, dialler, custody)

    async def serve(
        self, client: socket.socket, dialled: tuple[str, int] | None, cause: Cause | None = None
    ) -> None:
        """Serves one accepted connection until it ends. `dialled` is the address that the program
        connected to, or None if that was the proxy itself."""
        if self._closed:
            client.close()
            return
        target = dialled and Target(normalise(self.name_of(dialled[0])), dialled[1], tls=False)
        with suppress(OSError):  # Not every socket is TCP.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = Channel(self._channels, lingers=True)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, client)
        try:
            await asyncio.wait(
                [self._services.spawn(Arrival(self._services, channel, cause).serve(target))]
            )
            await channel.until_lost()
        finally:
            channel.abort()

    def answer_dns(self, query: bytes) -> bytes | None:
        return self._names.answer(query)

    def name_of(self, address: str) -> str:
        return self._names.name_of(address)

    def in_flight(self) -> list[InFlight]:
        return list(self._ledger.announced.values())

    def warnings(self) -> list[str]:
        """For the summary."""
        return self._services.custody.warnings() if self._services.custody else []

    async def close(self) -> None:
        """Records whatever is still open, and ends every connection."""
        self._closed = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + CLOSING_GRACE
        while self._ledger.open and loop.time() < deadline:
            await asyncio.sleep(CLOSING_GRACE / 40)
        self._ledger.close()
        tasks = list(self._services.tasks)
        for task in tasks:
            task.cancel()
        for channel in list(self._channels):
            channel.end_now()
        await asyncio.gather(*tasks, return_exceptions=True)
