"""Carries out every `connect` of the command, and redirects the outward ones to the proxy.

Init connects a copy of the program's own socket to the proxy's listener, at a loopback address that
is used once, and tells the supervisor what that address stands for. This only captures traffic; it
is the namespace, which has no route out, that keeps in whatever slips past.

Leaving even a TCP call to the kernel would enforce nothing: after the check, another thread could
put a Unix socket under the descriptor and a path of the host into the address. See
seccomp_unotify(2). Only under Landlock, which judges them itself, are Unix datagram sockets left.
"""

import errno
import itertools
import os
import socket
import struct
import time
from contextlib import suppress

from . import syscalls
from .channel import MessageChannel
from .local_servers import LocalServers
from .network import GATEWAY, PROXY_PORT, RESOLVER, is_made_up
from .process_tree import ProcessTree
from .protocol import DatagramRefused, Redirected, ZonePortRefused
from .ptrace import ERESTARTSYS
from .seccomp import Call
from .tracee import Tracee, interruption
from .unix_sockets import UnixSockets, address_for, connect_for, path_in

# 127.128.0.0/10: far from the loopback addresses that programs choose for themselves.
_FIRST_ADDRESS, _ADDRESSES = 0x7F800000, 1 << 22
_SOCKADDR_IN6_SIZE = 28
_V4_MAPPED = bytes(10) + b"\xff\xff"

# Blocking calls that may wait for a full backlog at once. Any more fail as if they had timed out.
WAITING_LIMIT = 1024
# Seconds between tries, and more for each call that waits, so that init stays mostly idle.
_PAUSE, _PAUSE_FOR_EACH = 0.002, 0.0005
# Threads whose latest connection is remembered. It is needed only for the moment after.
_THREADS_REMEMBERED = 1024
_UNFINISHED = (errno.EAGAIN, errno.EINPROGRESS, errno.EALREADY)
_DISCONNECT = struct.pack("H", socket.AF_UNSPEC)


class ConnectHandler:
    def __init__(
        self,
        channel: MessageChannel,
        processes: ProcessTree,
        unix: UnixSockets,
        landlocked: bool,
        zone_ports: dict[str, list[int]],
    ) -> None:
        self._landlocked, self._zone_ports = landlocked, zone_ports
        self._channel, self._processes, self._unix = channel, processes, unix
        self._local = LocalServers(channel)
        self._serials = itertools.count()
        self._number = syscalls.number("connect")
        self._waiting: list[_Attempt] = []
        self._due = 0.0
        self._latest: dict[int, tuple[int, bytes] | None] = {}

    def takes(self, call: Call) -> bool:
        """Returns whether the call is a `connect`, and if so answers it, now or in a retry."""
        if call.number != self._number:
            return False
        attempt = _Attempt(call)
        try:
            error = attempt.begin() if self._choose_address(attempt) else None
        except OSError as failure:
            error = failure.errno or errno.EACCES
        must_wait = error in _UNFINISHED and attempt.blocks
        if must_wait and call.is_signalled:
            self._finish(attempt, ERESTARTSYS)
        elif must_wait and len(self._waiting) < WAITING_LIMIT:
            self._waiting.append(attempt)
        else:
            self._finish(attempt, error)
        return True

    def sendto(self, call: Call) -> int | None:
        target = _destination(Tracee(call.thread).address(*call.arguments[4:6]))
        return None if target is None or _is_local(target[0]) else self._refuse(target)

    def retry_if_due(self) -> float | None:
        """Retries the waiting calls if due. Returns the seconds until the next try, if any."""
        if self._waiting and time.monotonic() >= self._due:
            waiting, self._waiting = self._waiting, []
            for attempt in waiting:
                if (error := attempt.resume()) is None:
                    self._waiting.append(attempt)
                else:
                    self._finish(attempt, error)
            self._due = time.monotonic() + _PAUSE + _PAUSE_FOR_EACH * len(self._waiting)
        return max(self._due - time.monotonic(), 0) if self._waiting else None

    def _choose_address(self, attempt: "_Attempt") -> bool:
        """Picks the address, or returns False to leave it to the kernel. OSError refuses it."""
        call = attempt.call
        attempt.descriptors.append(theirs := call.descriptor())
        address = Tracee(call.thread).address(*call.arguments[1:3])
        call.check()
        attempt.identity = os.fstat(theirs).st_ino, address
        if not (path := path_in(address)):
            attempt.address = self._reroute(call.thread, theirs, address)
        elif self._landlocked and syscalls.describe(theirs)[1] == socket.SOCK_DGRAM:
            return False
        else:
            attempt.descriptors.append(file := self._unix.own_file(call.thread, path))
            attempt.address = address_for(file)
        return True

    def _reroute(self, thread: int, fd: int, address: bytes) -> bytes:
        """Returns the address to connect the socket to, in place of the program's own."""
        target = _destination(address)
        if target is None:
            return address
        is_query = target == RESOLVER and syscalls.describe(fd)[1] == socket.SOCK_STREAM
        is_outward = is_query or not _is_local(target[0])
        if not is_outward and target[1] != PROXY_PORT:
            return address
        family, kind = syscalls.describe(fd)
        if kind != socket.SOCK_STREAM:
            error = self._refuse(target)
            # Programs learn their own address from a UDP socket that is connected to a well-known
            # one, and send nothing. No UDP socket has the proxy's port, so a datagram is refused.
            if _is_udp4(fd) and not is_made_up(target[0]):
                return _proxy_at(socket.inet_aton(GATEWAY), family)
            raise OSError(error, "only TCP leaves the sandbox")
        host, parent = target[0] if is_outward else None, self._processes.owner(thread)
        if host in self._zone_ports and target[1] not in self._zone_ports[host]:
            # The proxy would deny it too, but only after a check of the port had found it open.
            self._channel.send(ZonePortRefused(host=host, port=target[1], parent=parent))
            raise OSError(errno.ECONNREFUSED, "the zone does not list that port")
        unique = (_FIRST_ADDRESS + next(self._serials) % _ADDRESSES).to_bytes(4)
        self._channel.send(
            Redirected(address=socket.inet_ntoa(unique), host=host, port=target[1], parent=parent)
        )
        return _proxy_at(unique, family)

    def _refuse(self, target: tuple[str, int]) -> int:
        self._channel.send(DatagramRefused(host=target[0], port=target[1]))
        return errno.ENETUNREACH

    def _finish(self, attempt: "_Attempt", error: int | None) -> None:
        if error == 0 or (error == errno.EISCONN and self._is_repeat(attempt)):
            error = 0
            self._latest[attempt.call.thread] = attempt.identity
            if len(self._latest) > _THREADS_REMEMBERED:
                del self._latest[next(iter(self._latest))]
        if attempt.identity:
            self._note_local(attempt.identity[1], attempt.descriptors[0], error)
        for fd in attempt.descriptors:
            os.close(fd)
        with suppress(OSError):  # The thread has gone, or will call again.
            attempt.call.reply(error)

    def _note_local(self, address: bytes, fd: int, error: int | None) -> None:
        with suppress(OSError):  # The descriptor is no socket.
            if path := path_in(address):
                self._local.dialled_path(path, error)
            elif (target := _destination(address)) and _is_local(target[0]):
                self._local.dialled_port(target[1], fd, error)

    def _is_repeat(self, attempt: "_Attempt") -> bool:
        """Returns whether the thread's latest connection had this socket and address.

        Before Linux 6.18, a signal can restart a call that init has already answered.
        """
        return self._latest.get(attempt.call.thread) == attempt.identity


class _Attempt:
    """Holds one `connect`, which init retries for as long as it would block, since init cannot."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.descriptors: list[int] = []
        """The caller's socket, and the file that the address names, if any."""
        self.identity: tuple[int, bytes] | None = None
        """The socket's inode, and the address as the caller gave it."""
        self.address = b""
        self.blocks = False
        self._began = time.monotonic()

    def begin(self) -> int:
        with syscalls.unblocked(self.descriptors[0]) as self.blocks:
            self._first = error = self._connect()
            # On loopback, the handshake is usually over by now.
            return self._connect() if self.blocks and error == errno.EINPROGRESS else error

    def resume(self) -> int | None:
        """Tries again, and returns the call's errno or 0, or None if it must go on waiting."""
        try:
            self.call.check()
            with syscalls.unblocked(self.descriptors[0]):
                error = self._connect()
            if error == errno.EINPROGRESS:  # Another thread shut it down, and this try began anew.
                syscalls.connect(self.descriptors[0], _DISCONNECT)
                return errno.ECONNRESET
            if error not in _UNFINISHED:
                return error
            return self._first if self._has_timed_out() else interruption(self.call.thread)
        except OSError:  # The thread has gone.
            return errno.EINTR

    def _connect(self) -> int:
        return connect_for(self.call.thread, self.descriptors[0], self.address)

    def _has_timed_out(self) -> bool:
        with socket.socket(fileno=os.dup(self.descriptors[0])) as theirs:
            setting = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16)
        seconds, microseconds = struct.unpack("qq", setting)
        return 0 < seconds + microseconds / 1e6 <= time.monotonic() - self._began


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


def _is_udp4(fd: int) -> bool:
    with socket.socket(fileno=os.dup(fd)) as theirs:
        return (theirs.family, theirs.proto) == (socket.AF_INET, socket.IPPROTO_UDP)


def _is_local(address: str) -> bool:
    return address.startswith("127.") or address in ("0.0.0.0", "::", "::1", GATEWAY)
