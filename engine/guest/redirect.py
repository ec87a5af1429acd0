"""Redirects every outward TCP connection to the proxy, whatever its address and port.

Init connects the program's own socket to the proxy's listener, at a loopback address that is used
once, and tells the supervisor what that address stands for. This only captures traffic;
it is the namespace, which has no route out, that keeps in whatever slips past.
"""

import errno
import itertools
import socket
import struct

from . import syscalls
from .channel import MessageChannel
from .network import GATEWAY, PROXY_PORT
from .process_tree import ProcessTree
from .protocol import DatagramRefused, Redirected
from .seccomp import Call
from .tracee import Tracee

# 127.128.0.0/10: far from the loopback addresses that programs choose for themselves.
_FIRST_ADDRESS, _ADDRESSES = 0x7F800000, 1 << 22
_SOCKADDR_IN6_SIZE = 28
_V4_MAPPED = bytes(10) + b"\xff\xff"


class Redirector:
    def __init__(self, channel: MessageChannel, processes: ProcessTree) -> None:
        self._channel = channel
        self._processes = processes
        self._serials = itertools.count()

    def reroute(self, thread: int, fd: int, address: bytes) -> bytes:
        """Returns the address to connect the socket to, in place of the program's own."""
        target = _destination(address)
        if target is None or (_is_local(target[0]) and target[1] != PROXY_PORT):
            return address
        family, kind = syscalls.describe(fd)
        if kind != socket.SOCK_STREAM:
            raise OSError(self._refuse(target), "only TCP leaves the sandbox")
        unique = (_FIRST_ADDRESS + next(self._serials) % _ADDRESSES).to_bytes(4)
        host, parent = None if _is_local(target[0]) else target[0], self._processes.owner(thread)
        self._channel.send(
            Redirected(address=socket.inet_ntoa(unique), host=host, port=target[1], parent=parent)
        )
        return _proxy_at(unique, family)

    def sendto(self, call: Call) -> int | None:
        target = _destination(Tracee(call.thread).address(*call.arguments[4:6]))
        return None if target is None or _is_local(target[0]) else self._refuse(target)

    def _refuse(self, target: tuple[str, int]) -> int:
        self._channel.send(DatagramRefused(host=target[0], port=target[1]))
        return errno.ENETUNREACH


def _proxy_at(address: bytes, family: int) -> bytes:
    port = PROXY_PORT.to_bytes(2)
    if family == socket.AF_INET:
        return struct.pack("H2s4s8x", family, port, address)
    return struct.pack("H2s4x16s4x", socket.AF_INET6, port, _V4_MAPPED + address)


def _destination(raw: bytes) -> tuple[str, int] | None:
    """Returns the IP address and port in a `struct sockaddr`; None for any other kind."""
    raw = raw.ljust(_SOCKADDR_IN6_SIZE, b"\0")
    family, port = struct.unpack_from("H", raw)[0], int.from_bytes(raw[2:4])
    if family == socket.AF_INET:
        return socket.inet_ntoa(raw[4:8]), port
    if family != socket.AF_INET6:
        return None
    if raw[8:20] == _V4_MAPPED:
        return socket.inet_ntoa(raw[20:24]), port
    return socket.inet_ntop(socket.AF_INET6, raw[8:24]), port


def _is_local(address: str) -> bool:
    return address.startswith("127.") or address in ("0.0.0.0", "::", "::1", GATEWAY)
