"""Sets up the sandbox's network: loopback, and on it the sockets that the supervisor serves."""

import fcntl
import os
import select
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

from .protocol import Dialled

# The resolver's address, and with its mask the range that names resolve into. Programs that guard
# against request forgery refuse every private or reserved range, so this is a public one, from a
# block of the US military's that holds no public service.
GATEWAY = "28.18.0.1"
MASK = "255.254.0.0"
RESOLVER = GATEWAY, 53
# Above the ports that the kernel hands out, so that it is in no program's way.
PROXY_PORT = 61080
# Served without seccomp, for programs that ignore the proxy variables.
FALLBACK_PORTS = (80, 443)
# Hundreds of clients may connect while the supervisor is busy.
BACKLOG = 4096

# A dev server that listens on `localhost` may have taken either.
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
# Loopback answers at once, unless a listener's backlog is full. Then init does not wait for it.
_DIAL_MS = 10

# From rtnetlink(7). The flags ask for a new address, and for an answer.
_RTM_NEWADDR, _REQUEST_FLAGS, _IFA_LOCAL = 20, 0x405, 2
# From netdevice(7): a `struct ifreq` with flags, how to get and set those, and the flag for "up".
_INTERFACE, _GET_FLAGS, _SET_FLAGS, _UP = struct.Struct("16sH22x"), 0x8913, 0x8914, 1
# Below this port, a new network namespace lets only a process with a capability listen.
_UNPRIVILEGED_PORTS = 1024


def bring_loopback_up() -> None:
    """Sets up a new network namespace. Raises OSError if any other interface is up in it."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as kernel:
        for _, name in socket.if_nameindex():
            found = fcntl.ioctl(kernel, _GET_FLAGS, _INTERFACE.pack(name.encode(), 0))
            flags: int = _INTERFACE.unpack(found)[1]
            if name == "lo":
                fcntl.ioctl(kernel, _SET_FLAGS, _INTERFACE.pack(b"lo", flags | _UP))
            elif flags & _UP:
                raise OSError(f"the sandbox's network has the interface {name}")


def has_privileged_port(address: bytes) -> bool:
    """Returns whether a `struct sockaddr` names a port that may take a capability to bind."""
    is_internet = address[:2] in (struct.pack("H", family) for family, _ in _LOOPBACKS)
    return is_internet and 0 < int.from_bytes(address[2:4]) < _UNPRIVILEGED_PORTS


def open_sockets() -> list[int]:
    """Opens the resolver's socket and the proxy's listener. Needs CAP_NET_ADMIN.

    The second address on `lo` also keeps `getaddrinfo` from taking the sandbox to be offline.
    """
    with open("/proc/net/route", "rb") as table:
        if len(table.readlines()) > 1:  # More than its heading.
            raise OSError("the sandbox's network has a route that does not pass the proxy")
    _add_gateway()
    resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    resolver.bind(RESOLVER)
    return [resolver.detach(), listen(PROXY_PORT)]


def _add_gateway() -> None:
    """Gives `lo` its second address. An `ioctl` could only do so under an alias such as `lo:0`,
    which programs take for an interface that they then cannot find."""
    prefix = int.from_bytes(socket.inet_aton(MASK)).bit_count()
    body = struct.pack("BB2xI", socket.AF_INET, prefix, socket.if_nametoindex("lo"))
    body += struct.pack("HH4s", 8, _IFA_LOCAL, socket.inet_aton(GATEWAY))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(body), _RTM_NEWADDR, _REQUEST_FLAGS) + body)
        if code := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
            raise OSError(code, os.strerror(code))


def is_made_up(address: str) -> bool:
    """Returns whether an IPv4 address lies in the range that names resolve into."""
    ours, theirs, mask = (int.from_bytes(socket.inet_aton(at)) for at in (GATEWAY, address, MASK))
    return not (ours ^ theirs) & mask


def zone_addresses(zones: Iterable[str]) -> dict[str, str]:
    """Returns the address that each zone's name resolves to. They follow the gateway's."""
    first = int.from_bytes(socket.inet_aton(GATEWAY)) + 1
    return {name: socket.inet_ntoa(at.to_bytes(4)) for at, name in enumerate(sorted(zones), first)}


def dial(port: int, for_zone: bool) -> Dialled:
    """Starts a connection to a server in the sandbox.

    Servers trust loopback: PostgreSQL's image asks no password there. So another zone's client
    comes from the second address, unless the server does not listen on that.
    """
    if for_zone and port == PROXY_PORT:  # It would lend the client this zone's rules and grants.
        return Dialled(fds=[])
    second = (socket.AF_INET, GATEWAY)
    for family, address in (second, *_LOOPBACKS) if for_zone else (*_LOOPBACKS, second):
        with suppress(OSError), socket.socket(family) as client:
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                client.connect((address, port))
            (poller := select.poll()).register(client, select.POLLOUT)
            poller.poll(_DIAL_MS)
            if not client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                return Dialled(fds=[client.detach()], on_loopback=address != GATEWAY)
    return Dialled(fds=[])


def listen(port: int) -> int:
    return socket.create_server(("0.0.0.0", port), backlog=BACKLOG).detach()
