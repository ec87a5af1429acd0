"""The proxy as the supervisor sees it."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..approvals.authorizer import Authorizer
from ..config.settings import Settings
from ..credentials.runtime_secrets import Credential
from ..llm.observer import ModelObserver
from ..model.cause import Cause
from ..policy.hosts import normalise
from ..record.exchange import InFlight
from ..record.writer import Recorder
from .ca import CertificateAuthority
from .client_connection import ClientConnection
from .context import ProxyContext
from .credentials.run_credentials import RunCredentials
from .dialler import Dialler
from .dns import FakeIpResolver
from .http import mitm_imports as mitm_imports
from .origin import Origin
from .request_log import RequestTracker
from .tls import TlsContexts
from .transport import Transport

# Time for the last bytes of a command that has exited to reach their server.
CLOSING_GRACE = 0.2


class Proxy:
    """Its constructor raises `CrenelError` for a bad upstream proxy or CA, and needs no loop."""

    def __init__(
        self,
        settings: Settings,
        gate: Authorizer,
        recorder: Recorder,
        authority: CertificateAuthority,
        parent_span: str,
        credentials: Sequence[Credential] = (),
        models: ModelObserver | None = None,
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._names = FakeIpResolver()
        self._channels: set[Transport] = set()
        self._closed = False
        models = models or ModelObserver(recorder)
        self._ledger = RequestTracker(gate, recorder, parent_span, lambda: self.on_change(), models)
        contexts = TlsContexts(authority, settings.upstream_ca)
        dialler = Dialler(settings, gate, contexts, self._channels)
        others = dialler.chain.secrets
        run_credentials = (
            RunCredentials(credentials, others, recorder) if credentials or others else None
        )
        self._services = ProxyContext(self._ledger, contexts, dialler, run_credentials)

    async def serve(
        self, client: socket.socket, dialled: tuple[str, int] | None, cause: Cause | None = None
    ) -> None:
        """Serves one accepted connection until it ends. `dialled` is the address that the program
        connected to, or None if that was the proxy itself."""
        if self._closed:
            client.close()
            return
        target = dialled and Origin(normalise(self.name_of(dialled[0])), dialled[1], tls=False)
        with suppress(OSError):  # Not every socket is TCP.
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        channel = Transport(self._channels, lingers=True)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: channel, client)
        try:
            await asyncio.wait(
                [
                    self._services.spawn(
                        ClientConnection(self._services, channel, cause).serve(target)
                    )
                ]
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
        return self._services.run_credentials.warnings() if self._services.run_credentials else []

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
