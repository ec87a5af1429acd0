"""Holds a request and its response, or a raw connection, as the proxy saw it: not yet redacted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from ..model.cause import ProcessName
from .schema import BODY_LIMIT, DecisionTrace, Outcome
from .spans import OpenSpan

# Redaction looks past the cut, so that a secret which straddles it is still found.
CAPTURE_LIMIT = 2 * BODY_LIMIT


class InFlight(TypedDict):
    span_id: str
    timestamp: str
    method: str
    url: str
    status: int | None


@dataclass(slots=True)
class HttpMessage:
    headers: Sequence[tuple[bytes, bytes]] = ()
    head: bytes = b""
    """The body's first bytes, decompressed, up to `CAPTURE_LIMIT`."""
    size: int = 0
    """The whole body's bytes, as they were sent."""
    cut: bool = False
    """Whether the body goes on past `head`."""


@dataclass(slots=True)
class Exchange:
    span: OpenSpan
    """Named `network/request`. The recorder fills in its attributes."""
    method: str
    url: str
    host: str
    port: int
    protocol: str
    """`HTTP/1.1`, `HTTP/2`, `WebSocket` or `TCP`."""
    outcome: Outcome = "denied"
    trace: DecisionTrace = field(default_factory=DecisionTrace)
    status: int | None = None
    error: str | None = None
    request: HttpMessage = field(default_factory=HttpMessage)
    response: HttpMessage = field(default_factory=HttpMessage)
    process: ProcessName | None = None
