"""Holds a request and its response, or a raw connection, and makes its entry in `network.jsonl`.

An `Exchange` is as the proxy saw it, not yet redacted. Its entry is redacted first, and then cut.
"""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from ..model.cause import ProcessName
from ..util.clock import timestamp
from .redaction.redactor import Redactor, mask
from .redaction.split_secrets import find_across_events
from .schema import BINARY_BODY, BODY_LIMIT, DecisionTrace, NetworkEntry, Outcome
from .spans import OpenSpan

# Redaction looks past the cut, so that a secret which straddles it is still found.
CAPTURE_LIMIT = 2 * BODY_LIMIT

# Text in another encoding has a few bytes that are not UTF-8; compressed data has far more.
_BINARY_SHARE = 0.1


@dataclass(slots=True)
class HttpMessage:
    headers: Sequence[tuple[bytes, bytes]] = ()
    head: bytes = b""
    """The body's first bytes, decompressed, up to `CAPTURE_LIMIT`."""
    size: int = 0
    """The whole body's bytes, as they were sent."""
    cut: bool = False
    """Whether the body goes on past `head`."""
    whole: bool = True
    """Whether all of the body has arrived."""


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
    to_zone: str | None = None
    begun: bool = False
    """Whether the record holds its open span."""
    holds_conversation: bool = False
    """Whether its path is that of a model call, or of a count of a conversation's tokens."""


def network_entry(
    exchange: Exchange, end: float, redactor: Redactor, keeps_conversation: bool = True
) -> NetworkEntry:
    request, response = exchange.request, exchange.response
    if exchange.holds_conversation and not keeps_conversation:
        request = replace(request, head=b"", cut=request.size > 0)
        if (exchange.status or 0) < 400:  # An error says why the call failed.
            response = replace(response, head=b"", cut=response.size > 0)
    request_body, request_cut = _body(request, redactor)
    response_body, response_cut = _body(response, redactor, exchange.holds_conversation)
    entry: NetworkEntry = {
        "timestamp": timestamp(exchange.span.start),
        "span_id": exchange.span.id,
        "method": redactor.text(exchange.method),
        "url": redactor.text(exchange.url),
        "host": redactor.text(exchange.host),
        "port": exchange.port,
        "protocol": exchange.protocol,
        "status": exchange.status,
        "duration_ms": round((end - exchange.span.start) * 1000, 1),
        "decision": exchange.outcome,
        "decision_trace": cast(DecisionTrace, redactor.members(exchange.trace)),
        "error": exchange.error and redactor.text(exchange.error),
        "request_headers": redactor.headers(request.headers),
        "request_body": request_body,
        "request_size": exchange.request.size,
        "request_body_truncated": request_cut,
        "response_headers": redactor.headers(response.headers),
        "response_body": response_body,
        "response_size": exchange.response.size,
        "response_body_truncated": response_cut,
    }
    if exchange.process:
        entry["process"] = exchange.process
    if exchange.to_zone:
        entry["to_zone"] = exchange.to_zone
    return entry


def _body(message: HttpMessage, redactor: Redactor, in_pieces: bool = False) -> tuple[str, bool]:
    """Returns the text to store, and whether the body held more than that."""
    head = message.head
    if not head:
        return "", message.cut
    if is_binary(head[:BODY_LIMIT]):
        return BINARY_BODY.format(message.size), True
    found = redactor.find(head)
    if in_pieces:
        is_cut = message.cut or not message.whole
        found = sorted([*found, *find_across_events(head, redactor.find, redactor.known, is_cut)])
    clean = mask(head, found, 0, BODY_LIMIT)
    cut = message.cut or max(len(head), len(clean)) > BODY_LIMIT
    return codecs.utf_8_decode(clean[:BODY_LIMIT], "replace", not cut)[0], cut


def is_binary(data: bytes) -> bool:
    if b"\0" in data:
        return True
    return (
        not data.isascii()
        and data.decode(errors="replace").count("\ufffd") > len(data) * _BINARY_SHARE
    )
