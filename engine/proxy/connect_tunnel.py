"""Asks a company's proxy for a tunnel."""

from mitmproxy import http
from mitmproxy.net.http import http1

from ..policy.request import Request
from .origin import Origin
from .transport import Transport
from .upstream_proxy import UpstreamProxy, turned_away


async def tunnel(gateway: UpstreamProxy, channel: Transport, target: Origin) -> None:
    """`channel` is a new connection to the gateway. Raises `OSError`."""
    authority = Request(target.host, target.port).destination.encode()
    headers = http.Headers([(b"Host", authority), *gateway.headers])
    request = http.Request(
        "", 0, b"CONNECT", b"", authority, b"", b"HTTP/1.1", headers, None, None, 0, None
    )
    channel.write(http1.assemble_request_head(request))  # pyright: ignore
    await channel.until(lambda: b"\r\n\r\n" in channel.inbox)
    head, _, channel.inbox = channel.take_inbox().partition(b"\r\n\r\n")
    try:
        status = http1.read_response_head(head.split(b"\r\n")[:1]).status_code
    except ValueError:
        raise ConnectionError("the upstream proxy gave no answer to CONNECT") from None
    if not 200 <= status < 300:
        raise ConnectionError(turned_away(status))
