"""The client connection that a request came on."""

from dataclasses import dataclass

from ..model.cause import Cause
from .peer import Peer
from .pool import Pool
from .services import Services


@dataclass(frozen=True, slots=True)
class Caller:
    services: Services
    peer: Peer
    pool: Pool
    server_name: str | None
    cause: Cause | None
