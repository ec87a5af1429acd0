"""Describes a service that runs are shipped to, and how far each run has been shipped there."""

import os
import socket
from collections.abc import Generator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Literal, Protocol

import orjson

from ..config.settings import ExportSettings
from ..record.runs import Run
from ..util import urls
from ..util.errors import CrenelError, extra_advice
from ..util.text import escape_controls

type ServiceKind = Literal["otlp", "postgres"]

KINDS: tuple[ServiceKind, ...] = ("otlp", "postgres")

_COUNTS = ("entries", "spans", "root", "rejected", "reported")
# Each save of a position overwrites the whole file in one sector, so a crash leaves it whole.
_SIZE = 128


class ItemsRejected(CrenelError):
    """The service has rejected part of a run for good. The rest was shipped."""


class ServiceUnavailable(CrenelError):
    """The service cannot be reached, or refuses. No run is at fault."""


class Position:
    """Holds how far a run has been shipped to a service, as read from a file in the run's folder.

    If that file is lost, shipping only starts over. Nothing is stored until `save` is called.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.entries = 0
        """The last entry that was shipped in full."""
        self.spans = 0
        """For OTLP: the last entry whose spans were sent, even if its events were refused."""
        self.root = 0
        """For OTLP: 1 once the root span, which is the last, has been sent."""
        self.rejected = self.reported = 0
        """For OTLP: the items that the collector rejected, and how many of them were reported."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = orjson.loads(path.read_bytes())
            counts = [int(stored.get(name, 0)) for name in _COUNTS]
            self.entries, self.spans, self.root, self.rejected, self.reported = counts

    def save(self) -> None:
        with self._path.open("r+b") as file:
            file.write(orjson.dumps({name: getattr(self, name) for name in _COUNTS}).ljust(_SIZE))


class Sink(Protocol):
    def ship(self, run: Run, position: Position) -> str:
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

    def position_file(self, run: Run) -> Path:
        """Returns where the run's position is kept. The name outlasts a change of password."""
        key = sha256(os.fsencode(self.shown.rstrip("/"))).hexdigest()[:12]
        return run.folder / f"shipped-{self.kind}-{key}.json"

    def open(self) -> AbstractContextManager[Sink]:
        with needing(self.kind):
            if self.kind == "otlp":
                from .otlp.sink import OtlpSink

                return closing(OtlpSink(self))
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
