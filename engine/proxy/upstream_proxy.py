"""Reads the settings for a company's upstream proxy, whose password goes to it alone."""

import base64
import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from ..policy.hosts import normalise, split_destination
from ..util.errors import CrenelError
from .origin import Origin

# A shorter password would match innocent bytes, so it is hidden only together with its user.
SHORTEST_SECRET = 8


@dataclass(frozen=True)
class UpstreamProxy:
    address: Origin
    headers: tuple[tuple[bytes, bytes], ...] = field(repr=False)
    """Its credentials, if it has any."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """The ways in which it could repeat them."""


class UpstreamProxyConfig:
    """Chooses the upstream proxy, if any, for each target."""

    def __init__(self, configured: str | None) -> None:
        """Takes `configured`, or else the proxy variables. Raises `CrenelError` for a bad URL."""
        self._exempt = _variable("no_proxy").replace(",", " ").split()
        self._plain = self._other = None
        if "*" not in self._exempt:
            self._plain = _parse_proxy(configured, "http_proxy")
            self._other = _parse_proxy(configured, "https_proxy")

    @property
    def secrets(self) -> list[str]:
        return [secret for each in (self._plain, self._other) if each for secret in each.secrets]

    def proxy_for(self, target: Origin, *, is_http: bool) -> UpstreamProxy | None:
        proxy = self._plain if is_http and not target.tls else self._other
        if proxy and not any(_covers(entry, target) for entry in self._exempt):
            return proxy
        return None


def describe_refusal(status: int) -> str:
    hint = "; check the user and password in its URL" if status == 407 else ""
    return f"the upstream proxy answered {status}{hint}"


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _parse_proxy(configured: str | None, variable: str) -> UpstreamProxy | None:
    variable = variable if _variable(variable) else "all_proxy"
    if not (text := configured or _variable(variable)):
        return None
    source = "upstream_proxy" if configured else variable.upper()
    if re.match(r"socks\w*://", text, re.IGNORECASE):
        raise CrenelError(
            f"{source} names a SOCKS proxy, and Crenel chains to HTTP proxies only. Name one as "
            "upstream_proxy in your config.yaml, or set NO_PROXY='*' to connect directly"
        )
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        default_port = {"http": 80, "https": 443}[url.scheme]
        address = Origin(normalise(url.hostname or ""), url.port or default_port, default_port > 80)
    except (ValueError, KeyError, CrenelError):
        # The text may hold a password, so it is not quoted.
        raise CrenelError(
            f"{source} is not an HTTP proxy's URL. Write it as http://[USER:PASSWORD@]HOST:PORT."
        ) from None
    if url.username is None:
        return UpstreamProxy(address, ())
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    encoded = base64.b64encode(login)
    forms = (login, encoded, unquote_to_bytes(url.password or url.username))
    secrets = tuple(os.fsdecode(form) for form in forms if len(form) >= SHORTEST_SECRET)
    return UpstreamProxy(address, ((b"Proxy-Authorization", b"Basic " + encoded),), secrets)


def _covers(entry: str, target: Origin) -> bool:
    """Returns whether an entry of NO_PROXY covers `target`. An entry is a network, or a domain with
    its subdomains and perhaps a port."""
    with suppress(ValueError):
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry, strict=False)
    with suppress(CrenelError):
        host, port = split_destination(entry.lstrip("*."))
        return f".{target.host}".endswith(f".{host}") and port in (None, target.port)
    return False
