"""Builds the command's seccomp filters: one closes what namespaces leave open, one tells init."""

import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import pairwise

from . import ptrace, syscalls
from .privileges import PR_SET_DUMPABLE
from .tracee import process_and_parent

type Program = list[tuple[int, int, int, int]]
type OwnIds = Mapping[str, Mapping[int, int]]
"""By call and argument, the one user or group that is not reported."""

_LOAD, _AND, _EQUALS, _AT_LEAST, _ANY_OF, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
# Offsets in `struct seccomp_data`; each argument takes eight bytes, low half first.
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
_ALLOW: Program = [(_RETURN, 0, 0, 0x7FFF0000)]
_NOTIFY: Program = [(_RETURN, 0, 0, 0x7FC00000)]
_X32_CALLS = 0x40000000
_SOCK_TYPE_MASK = 0xF
# A Python that was built against old kernel headers, as uv's were, lacks this name.
_AF_VSOCK = 40

_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5
_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
# As first defined, with the wrong direction. Every kernel knows this one.
_ID_VALID = 0x80082102
_CONTINUE = 1
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1

# The argument that holds the flags, and those flags which can change a file.
OPENS = {"open": 1, "openat": 2}
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# What a call is given for a user or group that is to stay.
UNCHANGED_ID = 0xFFFFFFFF

# The user's keyrings are not namespaced, and io_uring's sockets pass by every filter.
_CLOSED = ("add_key", "request_key", "keyctl", "io_uring_setup")
# The same for 32-bit calls, with socketcall, socket, socketpair and connect.
_CLOSED_I386 = (286, 287, 288, 425, 102, 359, 360, 362)
_CLOSED_ARM = (309, 310, 311, 425, 281, 288, 283)
# The calls that can lead into another mount namespace, and their numbers in the 32-bit tables.
_NAMESPACES = ("clone", "clone3", "unshare", "setns")
_NAMESPACES_I386, _NAMESPACES_ARM = (120, 435, 310, 346), (120, 435, 337, 375)
# With UNSHARE_EMPTY_MNTNS, which is another flag to `clone`.
_CLONE_NEWNS, _UNSHARE_MOUNTS = 0x20000, 0x120000
# Reported whatever their arguments.
_REPORTED = ("connect", "bind", "listen", "execve", "execveat")
# The signals that come again and again in ordinary work. Init looks at each handler for these.
# Every Python has one for SIGINT, and test frameworks that have one for SIGTERM look for a tracer.
_RECURRING = ("CHLD", "ALRM", "VTALRM", "PROF", "USR1", "USR2", "WINCH", "IO", "HUP")


def _fail(code: int) -> Program:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _when(offset: int, value: int, then: Program, test: int = _EQUALS) -> Program:
    return [(_LOAD, 0, 0, offset), (test, 0, len(then), value), *then]


def _on(numbers: Iterable[int], then: Program) -> Program:
    return [step for number in numbers for step in _when(_NUMBER, number, then)]


def _first_among(values: Iterable[int], then: Program) -> Program:
    """Filters the calls whose first argument is one of the values, and allows the others."""
    return [step for value in values for step in _when(_ARGUMENTS, value, then)] + _ALLOW


def _on_unix(name: str, datagrams: Program, others: Program) -> Program:
    """Filters `socket` or `socketpair` by Unix socket type. SOCK_RAW also means datagrams."""
    by_type = [(_LOAD, 0, 0, _ARGUMENTS + 8), (_AND, 0, 0, _SOCK_TYPE_MASK)]
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        by_type += [(_EQUALS, 0, len(others), kind), *others]
    unix = _when(_ARGUMENTS, socket.AF_UNIX, by_type + datagrams)
    return _on([syscalls.number(name)], unix + _ALLOW)


def _same_mounts(clone: int, clone3: int, unshare: int, setns: int) -> Program:
    """Refuses the calls that lead into another mount namespace.

    From a namespace that lacks a mount, its mount point can be moved or removed, and with it the
    protection. No filter can read the flags of `clone3`. Libraries fall back on `clone`, as under
    Docker.
    """
    refusal = _fail(errno.EPERM)
    kind = _ARGUMENTS + 8
    any_kind, mounts = _when(kind, 0, refusal), _when(kind, _CLONE_NEWNS, refusal, _ANY_OF)
    return (
        _on([clone], _when(_ARGUMENTS, _CLONE_NEWNS, refusal, _ANY_OF) + _ALLOW)
        + _on([clone3], _fail(errno.ENOSYS))
        + _on([unshare], _when(_ARGUMENTS, _UNSHARE_MOUNTS, refusal, _ANY_OF) + _ALLOW)
        + _on([setns], any_kind + mounts + _ALLOW)
    )


def _by_arch(native: Program, foreign: Program) -> Program:
    """The foreign steps come first, since they are few and a jump passes at most 255."""
    arch = syscalls.for_machine(0xC000003E, 0xC00000B7)
    return [(_LOAD, 0, 0, _ARCH), (_EQUALS, len(foreign), 0, arch), *foreign, *native, *_ALLOW]


def _install(program: Program, flags: int = 0) -> int:
    code = syscalls.buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return syscalls.call("seccomp", _SET_MODE_FILTER, flags, header)


def confine() -> None:
    absent = _fail(errno.ENOSYS)
    # A vsock reaches the hypervisor whatever the network namespace.
    no_vsock = _when(_ARGUMENTS, _AF_VSOCK, _fail(errno.EAFNOSUPPORT)) + _ALLOW
    native = (
        _when(_NUMBER, _X32_CALLS, absent, _AT_LEAST)
        + _on(map(syscalls.number, _CLOSED), absent)
        + _on([syscalls.number("socket")], no_vsock)
        + _same_mounts(*map(syscalls.number, _NAMESPACES))
    )
    foreign = _on(syscalls.for_machine(_CLOSED_I386, _CLOSED_ARM), absent)
    foreign += _same_mounts(*syscalls.for_machine(_NAMESPACES_I386, _NAMESPACES_ARM))
    _install(_by_arch(native, foreign + _ALLOW))


def keep_dumpable() -> None:
    """Lets a process's request to become non-dumpable succeed, and have no effect.

    This is for an init without CAP_SYS_PTRACE, which could make no connection for such a process.
    """
    ignored = _when(_ARGUMENTS, PR_SET_DUMPABLE, _when(_ARGUMENTS + 8, 0, _fail(0)))
    _install(_by_arch(_on([syscalls.number("prctl")], ignored), _ALLOW))


def close_unix_sockets() -> None:
    """Refuses all Unix sockets but pairs, which reach no third. For when nothing can check them."""
    refusal = _fail(errno.EAFNOSUPPORT)
    native = _on_unix("socket", refusal, refusal) + _on_unix("socketpair", refusal, _ALLOW)
    _install(_by_arch(native, _ALLOW))


def reporting(file_calls: Iterable[str], reads: bool, datagrams: bool, ids: OwnIds) -> Program:
    """Builds the filter that reports calls to init.

    Of `file_calls`, an open that only reads is reported if `reads` is set. Unix datagram sockets
    need `datagrams`: each `sendmsg` on one can name a path, where no filter can see it.
    """
    addressed = _when(_ARGUMENTS + 5 * 8, 0, _ALLOW) + _NOTIFY
    # A later listener would be asked in init's place. The kernel refuses one today, as this does.
    sole_listener = _when(_ARGUMENTS + 8, _NEW_LISTENER, _fail(errno.EBUSY), _ANY_OF) + _ALLOW
    native = _on(map(syscalls.number, _REPORTED), _NOTIFY)
    native += _on([syscalls.number("seccomp")], sole_listener)
    if not datagrams:
        native += _on_unix("socket", _fail(errno.ESOCKTNOSUPPORT), _ALLOW)
        native += _on_unix("socketpair", _NOTIFY, _ALLOW)
    for name in syscalls.present(file_calls):
        native += _on([syscalls.number(name)], _opening(name, reads) if name in OPENS else _NOTIFY)
    native += _other_ids(ids)
    recurring = [signal.Signals[f"SIG{name}"] for name in _RECURRING]
    sets_action = _when(_ARGUMENTS + 8, 0, _when(_ARGUMENTS + 12, 0, _ALLOW)) + _NOTIFY
    native += _on([syscalls.number("rt_sigaction")], _first_among(recurring, sets_action))
    attaching = (ptrace.TRACEME, ptrace.ATTACH, ptrace.SEIZE)
    native += _on([syscalls.number("ptrace")], _first_among(attaching, _NOTIFY))
    return _by_arch(native + _on([syscalls.number("sendto")], addressed), _ALLOW)


def _other_ids(own: OwnIds) -> Program:
    """Builds the steps that report each call in which an argument holds another id than its own."""
    steps: Program = []
    for name, arguments in own.items():
        tests: Program = []
        for at, value in arguments.items():
            tests += [(_LOAD, 0, 0, _ARGUMENTS + 8 * at), (_EQUALS, 2, 0, value)]
            tests += [(_EQUALS, 1, 0, UNCHANGED_ID), *_NOTIFY]
        steps += _on([syscalls.number(name)], tests + _ALLOW)
    return steps


def observe(program: Program) -> int:
    """Installs the filter that reports calls, and returns its listener. May raise OSError."""
    with suppress(OSError):  # Since Linux 5.19: a signal does not restart a call that init serves.
        return _install(program, _NEW_LISTENER | _WAIT_KILLABLE_RECV)
    return _install(program, _NEW_LISTENER)


def _opening(name: str, reads: bool) -> Program:
    flags = _ARGUMENTS + 8 * OPENS[name]
    wanted = _NOTIFY if reads else _when(flags, WRITING, _NOTIFY, _ANY_OF) + _ALLOW
    return _when(flags, os.O_PATH, _ALLOW, _ANY_OF) + wanted


def call_numbers(program: Program) -> set[int]:
    """Returns the calls that a filter looks at."""
    return {test[3] for load, test in pairwise(program) if load == (_LOAD, 0, 0, _NUMBER)}


def is_reported(program: Program, call: bytes) -> bool:
    """Runs the reporting filter on a `struct seccomp_data`, as the kernel does."""
    at = loaded = 0
    while (step := program[at])[0] != _RETURN:
        operation, if_so, if_not, value = step
        at += 1
        if operation == _LOAD:
            loaded = int.from_bytes(call[value : value + 4], "little")
        elif operation == _AND:
            loaded &= value
        else:
            at += if_so if (loaded & value if operation == _ANY_OF else loaded == value) else if_not
    return step == _NOTIFY[0]


def enable_sync_wakeup(listener: int) -> None:
    """Lets a caller and init hand one CPU to each other, which is quicker. Needs Linux 6.6."""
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
        self.is_signalled = False
        """Whether init holds a signal back from the thread, so that the call must not wait."""

    def check(self) -> None:
        """Raises OSError unless the call still waits, so that its thread's id is still its own."""
        fcntl.ioctl(self._listener, _ID_VALID, self._id.to_bytes(8, "little"))

    def descriptor(self) -> int:
        """Returns a copy of the descriptor that is the call's first argument."""
        pidfd = syscalls.open_thread(self.thread) or syscalls.call(
            "pidfd_open", process_and_parent(self.thread)[0]
        )
        return syscalls.take_descriptor(pidfd, self.arguments[0])

    def give(self, fd: int, flags: int) -> int:
        """Copies a descriptor into the caller, and returns its number there. Needs Linux 5.9."""
        request = bytearray(struct.pack("Q4I", self._id, 0, fd, 0, flags))
        return fcntl.ioctl(self._listener, _ADD_FD, request)

    def reply(self, error: int | None) -> None:
        """Ends the call with this errno, or 0. None lets the kernel carry it out instead."""
        flags = _CONTINUE if error is None else 0
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, 0, -(error or 0), flags))
