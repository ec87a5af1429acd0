"""Carries out every `connect` of the command, on a copy of its socket and of its address.

Leaving even a TCP one to the kernel would enforce nothing: after the check, another thread could
put a Unix socket under the descriptor and a path of the host into the address. See
seccomp_unotify(2). Only under Landlock, which judges them itself, are Unix datagram sockets left.
"""

import errno
import os
import socket
import struct
import time
from contextlib import suppress

from . import syscalls
from .redirect import Redirector
from .seccomp import Call
from .tracee import Tracee, interruption
from .unix_sockets import UnixSockets, address_for, path_in

# Blocking calls that may wait for a full backlog at once. Any more fail as if they had timed out.
WAITING_LIMIT = 1024
# Seconds between tries, and more for each call that waits, so that init stays mostly idle.
_PAUSE, _PAUSE_FOR_EACH = 0.002, 0.0005
# Threads whose latest connection is remembered. It is needed only for the moment after.
_THREADS_REMEMBERED = 1024
_UNFINISHED = (errno.EAGAIN, errno.EINPROGRESS, errno.EALREADY)
_DISCONNECT = struct.pack("H", socket.AF_UNSPEC)


class ConnectHandler:
    def __init__(self, redirector: Redirector, unix: UnixSockets, landlocked: bool) -> None:
        self._landlocked = landlocked
        self._redirector = redirector
        self._unix = unix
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
        if error in _UNFINISHED and attempt.blocks and len(self._waiting) < WAITING_LIMIT:
            self._waiting.append(attempt)
        else:
            self._finish(attempt, error)
        return True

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
            attempt.address = self._redirector.reroute(call.thread, theirs, address)
        elif self._landlocked and syscalls.describe(theirs)[1] == socket.SOCK_DGRAM:
            return False
        else:
            attempt.descriptors.append(file := self._unix.own_file(call.thread, path))
            attempt.address = address_for(file)
        return True

    def _finish(self, attempt: "_Attempt", error: int | None) -> None:
        if error == 0 or (error == errno.EISCONN and self._is_repeat(attempt)):
            error = 0
            self._latest[attempt.call.thread] = attempt.identity
            if len(self._latest) > _THREADS_REMEMBERED:
                del self._latest[next(iter(self._latest))]
        for fd in attempt.descriptors:
            os.close(fd)
        with suppress(OSError):  # The thread has gone, or will call again.
            attempt.call.reply(error)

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
        with syscalls.Unblocked(self.descriptors[0]) as self.blocks:
            self._first = error = self._connect()
            # On loopback, the handshake is usually over by now.
            return self._connect() if self.blocks and error == errno.EINPROGRESS else error

    def resume(self) -> int | None:
        """Tries again, and returns the call's errno or 0, or None if it must go on waiting."""
        try:
            self.call.check()
            with syscalls.Unblocked(self.descriptors[0]):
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
        return syscalls.connect(self.descriptors[0], self.address)

    def _has_timed_out(self) -> bool:
        with socket.socket(fileno=os.dup(self.descriptors[0])) as theirs:
            setting = theirs.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16)
        seconds, microseconds = struct.unpack("qq", setting)
        return 0 < seconds + microseconds / 1e6 <= time.monotonic() - self._began
