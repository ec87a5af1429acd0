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
from ...util.text import clip, counted, escape_controls
from ..batches import Batch, batches, lines
from ..target import ExportTarget, ItemsRejected, Position, ServiceUnavailable, how_to_install
from .responses import LastResponse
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
        self._target = target

    def ship(self, run: Run, position: Position) -> str:
        """Sends what is new. Spans have their own position, so refused events repeat none.

        OTLP forbids sending rejected items again, so they are counted, and reported at the end.
        """
        signals, spans, events = Signals(run, self._target.machine), 0, 0
        self._traces.rejection = self._logs.rejection = ""
        for batch in batches(run.folder, (TRACES, EVENTS), position.entries, None):
            ended = [span for span in _lines(batch, TRACES, position.spans) if span["end"]]
            spans += self._traces.send(list(map(signals.span, ended)), position)
            position.spans = max(batch.seq, position.spans)
            position.save()
            events += self._logs.send(list(map(signals.log, _lines(batch, EVENTS))), position)
            position.entries = batch.seq
            position.save()
        if run.state != "running" and not position.root:
            for some in batched(_unfinished(run), _UNFINISHED_AT_ONCE):
                spans += self._traces.send(list(map(signals.span, some)), position)
            spans += self._traces.send([signals.root()], position)
            position.root = 1
            position.save()
        sent = f"{counted(spans, 'span')} and {counted(events, 'event')}"
        if position.rejected > position.reported:
            if position.root:  # Until then, live shipping must not lose the news.
                position.reported = position.rejected
                position.save()
            raise self._rejection(run, position.rejected, sent)
        return f"{sent} ({position.rejected:,} rejected earlier)" if position.rejected else sent

    def tidy(self) -> None:
        """Does nothing, since a collector expires its own data."""

    def close(self) -> None:
        with closing(self._traces):
            self._logs.close()

    def _rejection(self, run: Run, count: int, sent: str) -> ItemsRejected:
        what = f"{self._target.shown} rejected {count:,} of its spans and events"
        if reason := self._traces.rejection or self._logs.rejection:
            what += f": {reason}"
        again = f"`crenel export {run.short_id} --again` sends the whole run again"
        return ItemsRejected(f"run {run.short_id}: {what}. It now took {sent}. {again}")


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
        self.rejection = ""
        """The collector's reason for the last items that it rejected."""
        self._exporter: Any = None
        self._response = LastResponse(signal)

    def send(self, items: Sequence[object], position: Position) -> int:
        """Sends the items, and returns how many were taken. `position` counts the others."""
        if not (items and self.wanted):
            return 0
        self._exporter = self._exporter or self._create()
        _error_log.first = None
        if self._exporter.export(items).name != "SUCCESS":
            raise self._failure(_error_log.first or "no reason was given")
        if self._response.redirected:
            raise self._failure("it redirects. Give the collector's own address")
        if rejected := min(self._response.rejected, len(items)):
            position.rejected += rejected
            self.rejection = self._safe(self._response.reason)
        return len(items) - rejected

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
            exporter = getattr(import_module(module), name)(endpoint=self._endpoint(protocol))
        except ImportError:
            raise ServiceUnavailable(how_to_install("otlp")) from None
        except Exception as error:
            raise self._failure(f"check the OTEL_EXPORTER_OTLP_* variables: {error}") from None
        self._response.watch(exporter, protocol)
        return exporter

    def _endpoint(self, protocol: str) -> str | None:
        if (url := self._target.url) == urls.FROM_ENVIRONMENT:
            return None
        base = url.rstrip("/").removesuffix("/v1/traces")
        return base if protocol == "grpc" else f"{base}/v1/{self._signal}"

    def _setting(self, name: str) -> str:
        own = os.environ.get(f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_{name}")
        return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()

    def _safe(self, reason: str) -> str:
        """Returns a library's or a collector's words, short and without the login or headers."""
        values = [pair.partition("=")[2].strip() for pair in self._setting("HEADERS").split(",")]
        secrets = [*values, *map(unquote, values)]
        secrets += urls.passwords(self._target.url) + urls.passwords(self._setting("ENDPOINT"))
        return escape_controls(clip(urls.without(secrets, reason), _REASON_LIMIT)).rstrip(".")

    def _failure(self, reason: str) -> ServiceUnavailable:
        message = self._safe(reason)
        if self._signal == "logs" and ("code: 404" in reason or "UNIMPLEMENTED" in reason):
            message += ". If it takes traces only, set OTEL_LOGS_EXPORTER=none"
        return ServiceUnavailable(
            f"{self._target.shown} did not take the {self._signal}: {message}"
        )
