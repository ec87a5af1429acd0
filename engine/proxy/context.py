"""Holds the state that a run's connections share, and that a connection's requests share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..model.cause import Cause
from .busy_polling import BusyPoller
from .connection_pool import ConnectionPool, IdlePool
from .credentials.refused_logins import RefusedLogins
from .dialler import Dialler
from .dns import FakeIpResolver
from .guards import Guard
from .http.connection import HttpConnection
from .mcp.guard import McpGuard
from .origin import Origin
from .request_log import RequestTracker
from .secrets.review import RunSecrets
from .tls import TlsContexts

if TYPE_CHECKING:
    from .credentials.injector import RunCredentials

# Far more destinations than a run visits.
MOST_TRUSTED = 4096


@dataclass
class ProxyContext:
    tracker: RequestTracker
    tls_contexts: TlsContexts
    dialler: Dialler
    run_credentials: "RunCredentials | None"
    resolver: FakeIpResolver
    secrets: RunSecrets
    mcp: McpGuard
    guards: list[Guard] = field(default_factory=list[Guard])
    refused_logins: RefusedLogins = field(default_factory=RefusedLogins)
    idle_pool: IdlePool = field(default_factory=IdlePool)
    poller: BusyPoller = field(default_factory=BusyPoller)
    trusted: set[Origin] = field(default_factory=set[Origin])
    """Where some client has accepted the run's certificate."""
    tasks: set[asyncio.Task[None]] = field(default_factory=set[asyncio.Task[None]])

    def trust(self, target: Origin) -> None:
        if len(self.trusted) < MOST_TRUSTED:
            self.trusted.add(target)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


class ConnectionContext(NamedTuple):
    proxy: ProxyContext
    connection: HttpConnection
    pool: ConnectionPool
    server_name: str | None
    cause: Cause | None
