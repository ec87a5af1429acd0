"""What all connections of a run share."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

from .dialler import Dialler
from .ledger import Ledger
from .pool import Spares
from .secrecy.custody import Custody
from .target import Target
from .tls import Contexts

# Far more destinations than a run visits.
MOST_TRUSTED = 4096


@dataclass
class Services:
    ledger: Ledger
    contexts: Contexts
    dialler: Dialler
    custody: Custody | None
    spares: Spares = field(default_factory=Spares)
    trusted: set[Target] = field(default_factory=set[Target])
    """Where some client has accepted the run's certificate."""
    tasks: set[asyncio.Task[None]] = field(default_factory=set[asyncio.Task[None]])

    def trust(self, target: Target) -> None:
        if len(self.trusted) < MOST_TRUSTED:
            self.trusted.add(target)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
