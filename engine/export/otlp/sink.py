"""Sends a run's ended spans as a trace, and its events as log records.

The official exporters do the sending, and read the `OTEL_EXPORTER_OTLP_*` variables themselves.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from importlib import import_module
from itertools import batched
from typing import Any, Literal
from urllib.parse import unquote

from ...record.runs import Run
from ...record.schema import EVENTS, TRACES, Span
from ...util import urls
from ...util.text import clip, counted
from ..batches import Batch, batches, lines
from ..target import ExportTarget, Position, ServiceUnavailable, how_to_install
from .signals import Signals

type OtlpSignal = Literal["traces", "logs"]

_CLASSES = {"traces": ("trace", "OTLPSpanExporter"), "logs": ("log", "OTLPLogExporter")}
_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
# A library's account of a failed connection nests several exceptions.
_REASON_LIMIT = 400

# Spans that never ended go in requests of this many: each can hold 8 KB of arguments.
_UNFINISHED_AT_ONCE = 256


class OtlpSink:
    """Ships to a collector. OTLP cannot ask what arrived, so a lost answer repeats a batch."""

    def __init__(self, target: ExportTarget) -> None:
        self._traces, self._logs = _Exporter(target, "traces"), _Exporter(target, "logs")
        self._machine = target.machine

    def ship(self, run: Run, position: Position) -> str:
        """Sends what is new. Spans have their own position, so refused events repeat none."""
        signals, spans, events = Signals(run, self._machine), 0, 0
        for batch in batches(run.folder, (TRACES, EVENTS), position.entries, None):
            ended = [span for span in _lines(batch, TRACES, position.spans) if span["end"]]
            spans += self._traces.send(list(map(signals.span, ended)))
            position.spans = max(batch.seq, position.spans)
            position.save()
            events += self._logs.send(list(map(signals.log, _lines(batch, EVENTS))))
            position.entries = batch.seq
            position.save()
        if run.state != "running" and not position.root:
            for some in batched(_unfinished(run), _UNFINISHED_AT_ONCE):
                spans += self._traces.send(list(map(signals.span, some)))
            spans += self._traces.send([signals.root()])
            position.root = 1
            position.save()
        return f"{counted(spans, 'span')} and {counted(events, 'event')}"

    def tidy(self) -> None:
        """Does nothing, since a collector expires its own data."""

    def close(self) -> None:
        with closing(self._traces):
            self._logs.close()


def _lines(batch: Batch, file: str, after: int = 0) -> Iterator[Any]:
    for entry, data in batch.entries:
        if entry.file == file and entry.seq > after:
            yield from lines(data)


def _unfinished(run: Run) -> list[Span]:
    unfinished: dict[str, Span] = {}
    for batch in batches(run.folder, (TRACES,), 0, None):
        for span in _lines(batch, TRACES):
            if span["end"]:
                unfinished.pop(span["span_id"], None)
            else:
                unfinished[span["span_id"]] = span
    return list(unfinished.values())


class _ErrorLogHandler(logging.Handler):
    """Keeps an exporter's first logged error, since it returns only that it failed."""

    first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.first = self.first or record.getMessage()


_error_log = _ErrorLogHandler(logging.WARNING)
logging.getLogger("opentelemetry").addHandler(_error_log)
logging.getLogger("opentelemetry").propagate = False


class _Exporter:
    def __init__(self, target: ExportTarget, signal: OtlpSignal) -> None:
        self._target = target
        self._signal: OtlpSignal = signal
        self.wanted = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").lower() != "none"
        self._exporter: Any = None

    def send(self, items: Sequence[object]) -> int:
        """Sends the items, and returns how many were sent."""
        if not (items and self.wanted):
            return 0
        self._exporter = self._exporter or self._create()
        _error_log.first = None
        if self._exporter.export(items).name != "SUCCESS":
            raise self._failure(_error_log.first or "no reason was given")
        return len(items)

    def close(self) -> None:
        if self._exporter:
            self._exporter.shutdown()

    def _create(self) -> Any:
        protocol = self._setting("PROTOCOL") or "http/protobuf"
        if protocol not in _PACKAGES:
            known = " or ".join(_PACKAGES)
            raise self._failure(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {known}, not {protocol!r}")
        stem, name = _CLASSES[self._signal]
        module = f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}.{stem}_exporter"
        try:
            return getattr(import_module(module), name)(endpoint=self._endpoint(protocol))
        except ImportError:
            raise ServiceUnavailable(how_to_install("otlp")) from None
        except Exception as error:
            raise self._failure(f"check the OTEL_EXPORTER_OTLP_* variables: {error}") from None

    def _endpoint(self, protocol: str) -> str | None:
        if (url := self._target.url) == urls.FROM_ENVIRONMENT:
            return None
        base = url.rstrip("/").removesuffix("/v1/traces")
        return base if protocol == "grpc" else f"{base}/v1/{self._signal}"

    def _setting(self, name: str) -> str:
        own = os.environ.get(f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_{name}")
        return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()

    def _failure(self, reason: str) -> ServiceUnavailable:
        values = [pair.partition("=")[2].strip() for pair in self._setting("HEADERS").split(",")]
        secrets = [*values, *map(unquote, values)]
        secrets += urls.passwords(self._target.url) + urls.passwords(self._setting("ENDPOINT"))
        message = clip(urls.without(secrets, reason), _REASON_LIMIT).rstrip(".")
        if self._signal == "logs" and ("code: 404" in reason or "UNIMPLEMENTED" in reason):
            message += ". If it takes traces only, set OTEL_LOGS_EXPORTER=none"
        return ServiceUnavailable(
            f"{self._target.shown} did not take the {self._signal}: {message}"
        )
