"""Chaining to a company's proxy. Its password goes to that proxy and nowhere else."""

import base64
import ipaddress
import os
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from mitmproxy import http
from mitmproxy.net.http import http1

from ..errors import CrenelError
from ..policy.hosts import normalise, split_destination
from ..policy.request import Request
from .channel import Channel
from .target import Target


@dataclass(frozen=True)
class Gateway:
    address: Target
    headers: tuple[tuple[bytes, bytes], ...] = field(repr=False)
    """Its credentials, if it has any."""

    async def tunnel(self, channel: Channel, target: Target) -> None:
        """Asks for a tunnel to `target` on a new connection to the gateway. Raises `OSError`."""
        authority = Request(target.host, target.port).destination.encode()
        headers = http.Headers([(b"Host", authority), *self.headers])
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


class Chain:
    """Which gateway, if any, leads to each target."""

    def __init__(self, configured: str | None) -> None:
        self._plain = _gateway(configured, "http_proxy")
        self._other = _gateway(configured, "https_proxy")
        self._exempt = _variable("no_proxy").replace(",", " ").split()

    def gateway_for(self, target: Target, *, is_http: bool) -> Gateway | None:
        gateway = self._plain if is_http and not target.tls else self._other
        if gateway and not any(_covers(entry, target) for entry in self._exempt):
            return gateway
        return None


def turned_away(status: int) -> str:
    hint = "; check the user and password in its URL" if status == 407 else ""
    return f"the upstream proxy answered {status}{hint}"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _gateway(configured: str | None, variable: str) -> Gateway | None:
    if not (text := configured or _variable(variable)):
        return None
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        default_port = {"http": 80, "https": 443}[url.scheme]
        address = Target(normalise(url.hostname or ""), url.port or default_port, default_port > 80)
    except (ValueError, KeyError, CrenelError):
        # The text may hold a password, so it is not quoted.
        source = "upstream_proxy" if configured else variable.upper()
        raise CrenelError(
            f"{source} is not an HTTP proxy's URL. Write it as http://[USER:PASSWORD@]HOST:PORT."
        ) from None
    if url.username is None:
        return Gateway(address, ())
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return Gateway(address, ((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)),))


def _covers(entry: str, target: Target) -> bool:
    """An entry of NO_PROXY: `*`, a network, or a domain with its subdomains and perhaps a port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry, strict=False)
    with suppress(CrenelError):
        host, port = split_destination(entry.lstrip("*."))
        return f".{target.host}".endswith(f".{host}") and port in (None, target.port)
    return False
