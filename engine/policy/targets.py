"""Parses and matches the hosts and ports that a rule is about."""

import re
from typing import NamedTuple

from ..util.errors import CrenelError
from .hosts import bracketed, is_address, normalise, parse_port, split_port
from .request import Request

WEB_PORTS = (80, 443)
_SCHEME = re.compile("^(?:https?|wss?)://", re.IGNORECASE)


class RuleTarget(NamedTuple):
    host: str
    """A normalised host, `*.` and a name for everything beneath that name, or `*`."""
    port: int | str | None = None
    """`*` for every port; None for the web's two."""

    @classmethod
    def parse(cls, text: str) -> "RuleTarget":
        """Parses HOST[:PORT], or a URL that says no more than that."""
        if "@" in text:
            raise CrenelError("a rule takes no user name or password. Give the host alone")
        if "://" in (text := _SCHEME.sub("", text)):
            raise CrenelError('a rule takes no scheme. Give "HOST:PORT"')
        authority, _, path = text.partition("/")
        host, port = split_port(authority)
        target = cls(_host_pattern(host), port if port in (None, "*") else parse_port(port))
        if path:
            raise CrenelError(
                f'a rule takes one host, with any path as a word of its own: "{target}" "/PATH/**"'
            )
        return target

    @classmethod
    def of(cls, request: Request) -> "RuleTarget":
        on_the_web = request.kind == "http" and request.port in WEB_PORTS
        return cls(request.host, None if on_the_web else request.port)

    def covers_port(self, port: int) -> bool:
        return port in WEB_PORTS if self.port is None else self.port in (port, "*")

    def __str__(self) -> str:
        return bracketed(self.host) + ("" if self.port is None else f":{self.port}")


def _host_pattern(text: str) -> str:
    if text == "*":
        return text
    name = text.removeprefix("*.")
    if "*" in name:
        raise CrenelError('* stands only for the start of a name, as in "*.example.test"')
    host = normalise(name)
    if name == text:
        return host
    if is_address(host):
        raise CrenelError("an address takes no wildcard")
    return f"*.{host}"


def patterns_over(host: str) -> list[str]:
    """Returns every `RuleTarget.host` that covers a normalised host."""
    patterns = [host, "*"]
    if not is_address(host):
        while host := host.partition(".")[2]:
            patterns.append(f"*.{host}")
    return patterns
