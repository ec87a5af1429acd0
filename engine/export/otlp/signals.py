"""Turns a run's stored lines into the SDK's spans and log records, keeping ids and times. No I/O.

Spans and attributes get the names of OpenTelemetry's semantic conventions.
"""

import os
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ...record.runs import Run, elapsed_ms
from ...record.schema import Event, Span
from ...record.text_formats import is_blocked
from ...util.clock import epoch

type Attributes = dict[str, Any]

_METHODS = {"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"}
_PORTS = {"http": 80, "https": 443}
_PROCESS = {
    "argv": "process.command_args",
    "program": "process.executable.path",
    "pid": "process.pid",
    "ppid": "process.parent_pid",
    "cwd": "process.working_directory",
    "exit_code": "process.exit.code",
}
_SERVER = {"host": "server.address", "port": "server.port"}
# The GenAI operations that call a model. The others, such as `execute_tool`, are internal.
_MODEL_CALLS = ("chat", "text_completion", "generate_content", "embeddings")

_SCOPE = InstrumentationScope("crenel", version("crenel"))
_MILLISECOND = 1_000_000


class SemconvSpan(NamedTuple):
    name: str
    attributes: Attributes
    client: bool = False
    """Whether it is a call to another machine."""
    error: str | None = None
    """The `error.type`, if it failed."""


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
        described.attributes.update(_zone(span))
        parent = self._context(span["parent_span_id"] or self._root)
        return self._span(described, span["span_id"], parent, start, end)

    def root(self) -> ReadableSpan:
        """Returns the root span of a run that has ended."""
        metadata, code = self._run.metadata, self._run.metadata["exit_code"]
        facts = {"argv": metadata["command"], "cwd": metadata["cwd"], "exit_code": code}
        facts |= {"crenel.backend": metadata["backend"], "container.image.name": metadata["image"]}
        facts |= {"crenel.zones": self._run.zones or None}
        error = "crashed" if self._run.state == "crashed" else str(code) if code else None
        described = SemconvSpan("crenel run", _event_attributes(facts), False, error)
        start = _nanoseconds(metadata["started_at"])
        return self._span(described, self._root, None, start, self._ended())

    def log(self, event: Event) -> ReadableLogRecord:
        span = self._context(event["data"].get("span_id") or self._root)
        record = LogRecord(
            timestamp=_nanoseconds(event["ts"]),
            context=trace.set_span_in_context(trace.NonRecordingSpan(span)),
            severity_text=event["level"].upper(),
            severity_number=SeverityNumber[event["level"].upper()],
            body=event["msg"],
            attributes=_event_attributes(event["data"])
            | {"crenel.source": event["source"]}
            | _zone(event),
            event_name=event["event"],
        )
        return ReadableLogRecord(record, self._resource, _SCOPE)

    def _span(
        self, about: SemconvSpan, id: str, parent: trace.SpanContext | None, start: int, end: int
    ) -> ReadableSpan:
        return ReadableSpan(
            about.name,
            self._context(id),
            parent,
            self._resource,
            ({"error.type": about.error} if about.error else {}) | about.attributes,
            kind=trace.SpanKind.CLIENT if about.client else trace.SpanKind.INTERNAL,
            status=trace.Status(trace.StatusCode.ERROR if about.error else trace.StatusCode.UNSET),
            start_time=start,
            end_time=end,
            instrumentation_scope=_SCOPE,
        )

    def _context(self, span_id: str) -> trace.SpanContext:
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        return trace.SpanContext(int(self._run.id, 16), int(span_id, 16), False, sampled)

    def _ended(self) -> int:
        elapsed = round(elapsed_ms(self._run) or 0) * _MILLISECOND
        return _nanoseconds(self._run.metadata["started_at"]) + elapsed


def describe(span: Span) -> SemconvSpan:
    """Renames a span and its attributes. What the conventions do not name passes through."""
    attributes = {name: value for name, value in span["attributes"].items() if value is not None}
    error = "_OTHER" if span["status"] == "error" else None
    if "url" in attributes:
        return _request(attributes, error)
    if "argv" in attributes:
        return _process(attributes, error)
    if operation := attributes.get("gen_ai.operation.name"):
        subject = attributes.get("gen_ai.tool.name") or attributes.get("gen_ai.request.model", "")
        name = f"{operation} {subject}".strip()
        return SemconvSpan(name, attributes, operation in _MODEL_CALLS, error)
    return SemconvSpan(span["name"], attributes, False, error)


def _zone(line: Span | Event) -> Attributes:
    return {"crenel.zone": line["zone"]} if "zone" in line else {}


def _event_attributes(data: Attributes) -> Attributes:
    names = _SERVER | (_PROCESS if "argv" in data else {})
    return {names.get(name, name): value for name, value in data.items() if value is not None}


def _request(attributes: Attributes, error: str | None) -> SemconvSpan:
    url, method = attributes.pop("url"), attributes.pop("method", "")
    status = attributes.pop("status", None)
    attributes |= _server(url)
    if is_blocked(attributes):
        error = "blocked"
    elif status and status >= 400:
        error = str(status)
    if url.startswith("tcp://"):
        return SemconvSpan("TCP", attributes | {"network.transport": "tcp"}, True, error)
    attributes |= {"url.full": url, "http.request.method": method}
    if method not in _METHODS:
        attributes |= {"http.request.method": "_OTHER", "http.request.method_original": method}
    if status:
        attributes["http.response.status_code"] = status
    return SemconvSpan(method if method in _METHODS else "HTTP", attributes, True, error)


def _server(url: str) -> Attributes:
    """Returns the URL's host and port, if it parses: a redacted or refused one may not."""
    with suppress(ValueError):
        parts = urlsplit(url)
        port = parts.port or _PORTS.get(parts.scheme)
        if parts.hostname and port:
            return {"server.address": parts.hostname, "server.port": port}
    return {}


def _process(attributes: Attributes, error: str | None) -> SemconvSpan:
    name = os.path.basename(attributes.get("program") or next(iter(attributes["argv"]), ""))
    if error and attributes.get("exit_code"):
        error = str(attributes["exit_code"])
    named = {_PROCESS.get(key, key): value for key, value in attributes.items()}
    return SemconvSpan(name or "process", named | {"process.executable.name": name}, False, error)


def _nanoseconds(stamp: str) -> int:
    return round(epoch(stamp) * 1000) * _MILLISECOND
