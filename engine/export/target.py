"""Describes a service that runs are shipped to."""

import os
import socket
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Literal, Protocol

from ..config.settings import ExportSettings
from ..record.runs import Run
from ..util import urls
from ..util.errors import CrenelError, extra_advice
from ..util.text import escape_controls

if TYPE_CHECKING:
    from .position import Position

type ServiceKind = Literal["otlp", "postgres"]

KINDS: tuple[ServiceKind, ...] = ("otlp", "postgres")


class ServiceUnavailable(CrenelError):
    """The service cannot be reached, or refuses. No run is at fault."""


class Sink(Protocol):
    def ship(self, run: Run, position: "Position") -> str:
        """Sends what the run holds now and the service lacks. Returns what was sent, in words."""
        ...

    def tidy(self) -> None:
        """Does occasional upkeep after shipping, such as removing expired runs."""


@dataclass(frozen=True)
class ExportTarget:
    kind: ServiceKind
    url: str = field(repr=False)
    machine: str

    @property
    def shown(self) -> str:
        """Returns the URL in a form that is safe for messages and files."""
        if self.url != urls.FROM_ENVIRONMENT:
            return urls.shown(self.url)
        given = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("TRACES_", ""))
        return urls.shown(next(filter(None, given), "the local collector"))

    @property
    def key(self) -> str:
        """Names the service, and outlasts a change of password."""
        return f"{self.kind}-{sha256(os.fsencode(self.shown.rstrip('/'))).hexdigest()[:12]}"

    def open(self) -> AbstractContextManager[Sink]:
        with needing(self.kind):
            if self.kind == "otlp":
                from .otlp.sink import open_sink
            else:
                from .postgres.sink import open_sink
        return open_sink(self)


def target(kind: ServiceKind, url: str, config: ExportSettings) -> ExportTarget:
    return ExportTarget(kind, url, escape_controls(config.machine or socket.gethostname()))


def configured(config: ExportSettings) -> dict[ServiceKind, ExportTarget]:
    return {kind: target(kind, url, config) for kind in KINDS if (url := getattr(config, kind))}


@contextmanager
def needing(extra: ServiceKind) -> Generator[None]:
    """Turns an ImportError within the block into advice on installing the extra."""
    try:
        yield
    except ImportError as error:
        raise CrenelError(how_to_install(extra)) from error


def how_to_install(extra: ServiceKind) -> str:
    name = "OpenTelemetry" if extra == "otlp" else "PostgreSQL"
    return f"{name} needs an extra. {extra_advice(extra)}"
