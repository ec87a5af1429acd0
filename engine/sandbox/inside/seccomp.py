"""The command's two seccomp filters: one closes what namespaces leave open, one reports to init."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress

from . import kernel

type Program = list[tuple[int, int, int, int]]

_LOAD, _EQUALS, _AT_LEAST, _ANY_OF, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
# Offsets in `struct seccomp_data`; each argument takes eight bytes, low half first.
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
_NOTIFY: Program = [(_RETURN, 0, 0, 0x7FC00000)]
_X32_CALLS = 0x40000000

_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1

# The argument that holds the flags, and those flags which can change a file.
OPENS = {"open": 1, "openat": 2}
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# The user's keyrings are not namespaced, and io_uring's sockets pass by every filter.
_CLOSED = ("add_key", "request_key", "keyctl", "io_uring_setup")
# The same for 32-bit programs, which get no sockets at all.
_CLOSED_I386 = (286, 287, 288, 425, 102, 359)
_CLOSED_ARM = (309, 310, 311, 425, 281)


def _fail(code: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _when(offset: int, value: int, then: Program, test: int = _EQUALS) -> Program:
    return [(_LOAD, 0, 0, offset), (test, 0, len(then), value), *then]


def _on(numbers: Iterable[int], then: Program) -> Program:
    return [step for number in numbers for step in _when(_NUMBER, number, then)]


def _by_arch(native: Program, foreign: Program) -> Program:
    return _when(_ARCH, kernel.for_machine(0xC000003E, 0xC00000B7), native + _ALLOW) + foreign


def _install(program: Program, flags: int = 0) -> int:
    code = kernel.buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return kernel.call("seccomp", _SET_MODE_FILTER, flags, header)


def confine() -> None:
    absent = _fail(errno.ENOSYS)
    # A vsock reaches the hypervisor whatever the network namespace.
    no_vsock = _when(_ARGUMENTS, socket.AF_VSOCK, _fail(errno.EAFNOSUPPORT)) + _ALLOW
    native = (
        _when(_NUMBER, _X32_CALLS, absent, _AT_LEAST)
        + _on(map(kernel.number, _CLOSED), absent)
        + _on([kernel.number("socket")], no_vsock)
    )
    _install(_by_arch(native, _on(kernel.for_machine(_CLOSED_I386, _CLOSED_ARM), absent) + _ALLOW))


def observe(file_calls: Iterable[str], reads: bool) -> int:
    """Returns the descriptor on which the calls are reported. Raises OSError if none can be.

    Of `file_calls`, an open that only reads is reported if `reads` is set.
    """
    addressed = _when(_ARGUMENTS + 5 * 8, 0, _ALLOW) + _NOTIFY
    native = _on(map(kernel.number, ("connect", "execve", "execveat")), _NOTIFY)
    for name in kernel.present(file_calls):
        native += _on([kernel.number(name)], _opening(name, reads) if name in OPENS else _NOTIFY)
    program = _by_arch(native + _on([kernel.number("sendto")], addressed), _ALLOW)
    with suppress(OSError):  # Since Linux 5.19: a signal does not restart a call that init serves.
        return _install(program, _NEW_LISTENER | _WAIT_KILLABLE_RECV)
    return _install(program, _NEW_LISTENER)


def _opening(name: str, reads: bool) -> Program:
    flags = _ARGUMENTS + 8 * OPENS[name]
    wanted = _NOTIFY if reads else _when(flags, WRITING, _NOTIFY, _ANY_OF) + _ALLOW
    return _when(flags, os.O_PATH, _ALLOW, _ANY_OF) + wanted


def wake_in_turn(listener: int) -> None:
    """Since Linux 6.6, a caller and init can hand one CPU to each other, which is quicker."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


class Call:
    """A system call that waits for init's reply. Raises OSError if its thread has gone."""

    def __init__(self, listener: int) -> None:
        raw = bytearray(80)
        fcntl.ioctl(listener, _RECEIVE, raw)
        fields: tuple[int, ...] = struct.unpack("QIIiIQ6Q", raw)
        self._listener = listener
        self._id, self.thread, _, self.number = fields[:4]
        self.arguments = fields[6:]

    def reply(self, error: int | None) -> None:
        """None lets the kernel carry the call out; otherwise it returns with this errno, or 0."""
        flags = _CONTINUE if error is None else 0
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, -(error or 0), flags))
