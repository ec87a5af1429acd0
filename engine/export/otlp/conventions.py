"""Gives a span's attributes the names of OpenTelemetry's semantic conventions. No I/O."""

import os
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...record.schema import Span
from ...record.text_formats import is_blocked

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


class SemconvSpan(NamedTuple):
    name: str
    attributes: Attributes
    client: bool = False
    """Whether it is a call to another machine."""
    error: str | None = None
    """The `error.type`, if it failed."""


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


def event_attributes(data: Attributes) -> Attributes:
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
