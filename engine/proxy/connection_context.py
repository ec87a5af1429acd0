"""The client connection that a request came on."""

from dataclasses import dataclass

from ..model.cause import Cause
from .context import ProxyContext
from .http.connection import HttpConnection
from .pool import Pool


@dataclass(frozen=True, slots=True)
class ConnectionContext:
    services: ProxyContext
    peer: HttpConnection
    pool: Pool
    server_name: str | None
    cause: Cause | None
