"""Builds the responses that the proxy makes itself."""

from urllib.parse import quote

from mitmproxy.net.http.status_codes import RESPONSES

from ...record.schema import DecisionTrace
from ...util.text import escape_controls
from .headers import values
from .mitm_adapter import http

# PERMISSION_DENIED and UNAVAILABLE.
_GRPC_STATUS = {403: b"7", 502: b"14"}


def denial(destination: str, trace: DecisionTrace) -> str:
    text = f"Crenel blocked {destination}: {escape_controls(trace.get('reason', 'denied'))}\n"
    if lines := trace.get("allow_with", "").splitlines():
        rules = "this rule" if len(lines) == 1 else "these rules"
        text += f"To allow it, add {rules} to the run's policy:\n"
        text += "".join(f"  {escape_controls(line)}\n" for line in lines)
    return text


def bare(status: int, *fields: tuple[bytes, bytes]) -> http.Response:
    reason = RESPONSES[status].encode()
    return http.Response(b"HTTP/1.1", status, reason, fields, None, None, 0, None)


def with_body(status: int, body: bytes, *fields: tuple[bytes, bytes]) -> http.Response:
    return bare(status, *fields, (b"Content-Length", b"%d" % len(body)))


def explain(request: http.Request, status: int, text: str) -> tuple[http.Response, bytes]:
    """Returns the head and body of an error response. gRPC clients show no body, so they get the
    text in their own header."""
    if request.is_http2 and b"".join(values(request, b"content-type")).startswith(
        b"application/grpc"
    ):
        return bare(
            status,
            (b"content-type", b"application/grpc"),
            (b"grpc-status", _GRPC_STATUS.get(status, b"13")),
            (b"grpc-message", quote(text, safe=' :"').strip().encode()),
        ), b""
    body = text.encode()
    head = with_body(status, body, (b"Content-Type", b"text/plain; charset=utf-8"))
    return head, b"" if request.data.method == b"HEAD" else body
