"""Turns a run's stored lines into the SDK's spans and log records, keeping ids and times."""

from hashlib import sha256
from importlib.metadata import version

from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from ...record.runs import Run, elapsed_ms
from ...record.schema import Event, Span
from ...util.clock import epoch
from .conventions import SemconvSpan, describe, event_attributes

_SCOPE = InstrumentationScope("crenel", version("crenel"))
_MILLISECOND = 1_000_000


class Signals:
    """Builds one trace with the run's id, under an added root span for the whole run."""

    def __init__(self, run: Run, machine: str) -> None:
        self._run = run
        self._root = sha256(run.id.encode()).hexdigest()[:16]
        about = {"service.name": "crenel", "service.version": _SCOPE.version or ""}
        about |= {"host.name": machine, "crenel.run.id": run.id}
        if name := run.metadata["name"]:
            about["crenel.run.name"] = name
        self._resource = Resource(about).merge(OTELResourceDetector().detect())

    def span(self, span: Span) -> ReadableSpan:
        """Converts a span. One that never ended counts as failed, and ends with the run."""
        described, start = describe(span), _nanoseconds(span["start"])
        if span["end"]:
            end = _nanoseconds(span["end"])
        else:
            described, end = described._replace(error="unfinished"), max(start, self._ended())
        parent = self._context(span["parent_span_id"] or self._root)
        return self._span(described, span["span_id"], parent, start, end)

    def root(self) -> ReadableSpan:
        """Returns the root span of a run that has ended."""
        metadata, code = self._run.metadata, self._run.metadata["exit_code"]
        facts = {"argv": metadata["command"], "cwd": metadata["cwd"], "exit_code": code}
        facts |= {"crenel.backend": metadata["backend"], "container.image.name": metadata["image"]}
        error = "crashed" if self._run.state == "crashed" else str(code) if code else None
        described = SemconvSpan("crenel run", event_attributes(facts), False, error)
        start = _nanoseconds(metadata["started_at"])
        return self._span(described, self._root, None, start, self._ended())

    def log(self, event: Event) -> ReadableLogRecord:
        span = self._context(event["data"].get("span_id") or self._root)
        record = LogRecord(
            timestamp=_nanoseconds(event["ts"]),
            context=set_span_in_context(NonRecordingSpan(span)),
            severity_text=event["level"].upper(),
            severity_number=SeverityNumber[event["level"].upper()],
            body=event["msg"],
            attributes=event_attributes(event["data"]) | {"crenel.source": event["source"]},
            event_name=event["event"],
        )
        return ReadableLogRecord(record, self._resource, _SCOPE)

    def _span(
        self, about: SemconvSpan, id: str, parent: SpanContext | None, start: int, end: int
    ) -> ReadableSpan:
        return ReadableSpan(
            about.name,
            self._context(id),
            parent,
            self._resource,
            ({"error.type": about.error} if about.error else {}) | about.attributes,
            kind=SpanKind.CLIENT if about.client else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if about.error else StatusCode.UNSET),
            start_time=start,
            end_time=end,
            instrumentation_scope=_SCOPE,
        )

    def _context(self, span_id: str) -> SpanContext:
        sampled = TraceFlags(TraceFlags.SAMPLED)
        return SpanContext(int(self._run.id, 16), int(span_id, 16), False, sampled)

    def _ended(self) -> int:
        elapsed = round(elapsed_ms(self._run) or 0) * _MILLISECOND
        return _nanoseconds(self._run.metadata["started_at"]) + elapsed


def _nanoseconds(stamp: str) -> int:
    return round(epoch(stamp) * 1000) * _MILLISECOND
