"""Parses and normalises hosts and ports, in one way for rules and for requests."""

import functools
import ipaddress
import re
import socket

from ..util.errors import CrenelError
from ..util.patterns import lazy_pattern
from ..util.text import escape_controls

# The longest name in DNS (RFC 1035), as text and without the final dot.
_NAME_LIMIT = 253
_NAME = lazy_pattern(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# A resolver reads such a name as an IPv4 address: `127.1`, `0x7f000001`.
_NUMERIC = lazy_pattern(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
_BRACKETED = lazy_pattern(r"(\[[^\]]*\])(?::(.*))?", re.DOTALL)


def normalise(text: str) -> str:
    """Returns the canonical form of a host.

    A name is in lower case and punycode, with no final dot. An address is in its shortest form,
    without brackets.
    """
    if len(text) > _NAME_LIMIT + 1:
        raise CrenelError(f"a host name has at most {_NAME_LIMIT} characters")
    try:
        return _ipv6(text) if ":" in text else _name_or_ipv4(text)
    except (ValueError, OSError):
        raise CrenelError(f'"{escape_controls(text)}" is not a host name or an address') from None


def _ipv6(text: str) -> str:
    address = ipaddress.IPv6Address(text[1:-1] if text[0] + text[-1] == "[]" else text)
    if address.scope_id:
        raise ValueError(text)
    return str(address.ipv4_mapped or address)


def _name_or_ipv4(text: str) -> str:
    if not text.isascii():
        import idna

        text = idna.encode(text, uts46=True).decode()
    name = text.lower().removesuffix(".")
    if len(name) > _NAME_LIMIT or not _NAME.fullmatch(name):
        raise ValueError(text)
    return socket.inet_ntoa(socket.inet_aton(name)) if _NUMERIC.fullmatch(name) else name


def is_address(host: str) -> bool:
    """Returns whether a normalised host is an address, and not a name."""
    return ":" in host or host.rpartition(".")[2].isdigit()


def is_localhost(host: str) -> bool:
    """Returns whether a normalised host names the sandbox's own loopback (RFC 6761)."""
    return host.rpartition(".")[2] == "localhost"


def bracketed(host: str) -> str:
    """Returns a normalised host as it is written before a port."""
    return f"[{host}]" if ":" in host else host


def parse_port(text: str) -> int:
    if not re.fullmatch("[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise CrenelError(f'"{escape_controls(text)}" is not a port. Use a number from 1 to 65535')
    return int(text)


def split_port(text: str) -> tuple[str, str | None]:
    """Returns the two halves of HOST[:PORT], unchecked. IPv6 needs brackets to take a port."""
    if match := _BRACKETED.fullmatch(text):
        return match[1], match[2]
    host, _, port = text.partition(":")
    return (host, port) if text.count(":") == 1 else (text, None)


def split_destination(text: str) -> tuple[str, int | None]:
    host, port = split_port(text)
    return normalise(host), None if port is None else parse_port(port)


def wildcard_for(host: str) -> str | None:
    """Returns the wildcard over `host` and its siblings, unless it covers strangers' sites."""
    parent = host.partition(".")[2]
    if is_address(host) or "." not in parent:
        return None
    # `parent` is a public suffix, is one by a wildcard, or has one somewhere beneath it.
    entries = (f"\n{parent}\n", f"\n*.{parent.partition('.')[2]}\n", f".{parent}\n")
    return None if any(entry in _public_suffixes() for entry in entries) else f"*.{parent}"


@functools.cache
def _public_suffixes() -> str:
    """Returns the list, one a line. Its own reader cannot find suffixes beneath a name."""
    from publicsuffixlist import PSLFILE

    with open(PSLFILE, encoding="utf-8") as file:
        entries = [line.strip() for line in file if not line.startswith("//")]
    encoded = (entry if entry.isascii() else entry.encode("idna").decode() for entry in entries)
    return "\n".join(["", *encoded, ""])
