"""Hands a connection back to the sandbox when it asks the proxy for the sandbox's own loopback.

No `NO_PROXY` suits every client: urllib needs `[::1]` there, on which httpx crashes, and few read
a network or a wildcard. Nothing leaves the sandbox this way, so nothing is decided or recorded.
"""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..guest.network import PROXY_PORT
from ..policy.hosts import is_address, is_localhost, split_destination
from ..util.errors import CrenelError
from ..util.patterns import lazy_pattern
from .transport import Transport

type DialSandbox = Callable[[int], Awaitable[socket.socket | None]]
"""Connects to a port of the sandbox's loopback. The result is None if that is refused."""

HOSTS = Path("/etc/hosts")
_LOOPBACK_ENTRY = lazy_pattern(r"^[ \t]*(?:127\.0\.0\.1|::1)[ \t]+([^#\n]*)", re.MULTILINE)

# A longer head is left to the HTTP layer.
_HEAD_LIMIT = 64 * 1024
_REQUEST_LINE = lazy_pattern(
    rb"CONNECT (?P<tunnel>\S+) HTTP/1\.[01]\r\n"
    rb"|(?P<method>[A-Z-]+) http://(?P<authority>[^/?\s]+)(?P<rest>\S* HTTP/1\.[01]\r\n)"
)
_BARE_IPV6 = lazy_pattern(rb"^(::[\w:.]*)(?=:\d+$)")
_END_OF_HEAD = lazy_pattern(rb"\n\r?\n")
_HOP_HEADER = lazy_pattern(rb"(?im)^(?:proxy-[\w-]+:|connection:(?!.*upgrade)).*\n")
_NO_SERVER = b"Nothing listens there in the sandbox. For a server of the host, use --add-host.\n"
_BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s"


def names_on_host(added: Container[str]) -> set[str]:
    """Returns the host's names for its loopback, less those that `--add-host` or a zone has taken.

    Developers reach their dev servers by them, so in the sandbox they mean its own loopback.
    """
    with suppress(OSError):
        entries = _LOOPBACK_ENTRY.findall(HOSTS.read_text(errors="replace").lower())
        return {name for entry in entries for name in entry.split() if name not in added}
    return set()


async def serves(
    client: Transport, names: Container[str], dial: DialSandbox, transports: set[Transport]
) -> bool:
    """Returns whether the connection's first request is for loopback, and if so relays it there."""
    await client.until(lambda: client.inbox)
    if not (line := _REQUEST_LINE.match(client.inbox)) or not (port := _own_port(line, names)):
        return False
    await client.until(lambda: _END_OF_HEAD.search(client.inbox) or len(client.inbox) > _HEAD_LIMIT)
    if not (end := _END_OF_HEAD.search(client.inbox)):
        return False
    if not (inner := await dial(port)):
        client.write(_BAD_GATEWAY % (len(_NO_SERVER), _NO_SERVER))
        client.close()
        return True
    server = Transport(transports)
    await asyncio.get_running_loop().connect_accepted_socket(lambda: server, inner)
    fields, client.inbox = client.inbox[line.end() : end.end()], client.inbox[end.end() :]
    if line["tunnel"]:
        client.write(b"HTTP/1.1 200 OK\r\n\r\n")
    else:
        server.write(_for_the_server(line, fields))
    server.attach(_Copy(server, client))
    client.attach(_Copy(client, server))
    return True


def _own_port(line: re.Match[bytes], names: Container[str]) -> int | None:
    # httpx leaves out the brackets of an IPv6 address.
    authority = _BARE_IPV6.sub(rb"[\1]", line["tunnel"] or line["authority"])
    try:
        host, port = split_destination(authority.decode())
    except (CrenelError, UnicodeDecodeError):
        return None
    is_own = host in ("::1", "::", "0.0.0.0") or (is_address(host) and host.startswith("127."))
    return (
        (port or 80)
        if (is_own or is_localhost(host) or host in names) and port != PROXY_PORT
        else None
    )


def _for_the_server(line: re.Match[bytes], fields: bytes) -> bytes:
    """Returns a head in origin form. It ends the connection, since the next may go elsewhere."""
    fields = _HOP_HEADER.sub(b"", fields)
    closing = b"" if re.search(rb"(?im)^connection:", fields) else b"Connection: close\r\n"
    return b"%s /%s%s%s" % (line["method"], line["rest"].removeprefix(b"/"), closing, fields)


@dataclass(eq=False)
class _Copy:
    """Copies one direction of a connection, with back pressure."""

    source: Transport
    sink: Transport

    def received(self, data: bytes) -> None:
        self.sink.write(data)
        self.source.pause("pipe", self.sink.full)

    def ended(self, error: Exception | None) -> None:
        if error:
            self.sink.flush()
            self.sink.abort()
        elif self.sink.at_end:
            self.source.close()
            self.sink.close()
        else:
            self.sink.write_eof()

    def drained(self) -> None:
        self.sink.pause("pipe", False)
