"""Makes the system calls that the standard library lacks."""

import ctypes
import os
import socket
import struct
from collections.abc import Generator, Iterable
from contextlib import contextmanager

_libc = ctypes.CDLL(None, use_errno=True)
_syscall = _libc.syscall
# A pointer takes a number, bytes and a buffer alike, and ctypes converts them quickest itself.
_syscall.restype, _syscall.argtypes = ctypes.c_long, [ctypes.c_void_p] * 7
_UNUSED = (0,) * 6
_PIDFD_THREAD = os.O_EXCL
_IOVEC = struct.Struct("QQ")

MACHINE = os.uname().machine
MACHINES = ("x86_64", "aarch64")

# One column for each of MACHINES, from the kernel's syscall_64.tbl and asm-generic/unistd.h.
_NUMBERS = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "capget": (125, 90),
    "capset": (126, 91),
    "chown": (92, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fsopen": (430, 430),
    "fstatfs": (138, 44),
    "inotify_add_watch": (254, 27),
    "inotify_init1": (294, 26),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "lchown": (94, None),
    "listen": (50, 201),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "move_mount": (429, 429),
    "open": (2, None),
    "open_tree": (428, 428),
    "openat": (257, 56),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "pidfd_open": (434, 434),
    "prctl": (157, 167),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "rt_sigaction": (13, 134),
    "seccomp": (317, 277),
    "sendto": (44, 206),
    "setgid": (106, 144),
    "setgroups": (116, 159),
    "setns": (308, 268),
    "setregid": (114, 143),
    "setresgid": (119, 149),
    "setresuid": (117, 147),
    "setreuid": (113, 145),
    "setuid": (105, 146),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "unshare": (272, 97),
}

type Buffer = ctypes.Array[ctypes.c_char]


def for_machine[T](*choices: T) -> T:
    return choices[MACHINES.index(MACHINE)]


_HERE = {
    name: found
    for name, row in _NUMBERS.items()
    for machine, found in zip(MACHINES, row, strict=True)
    if machine == MACHINE and found is not None
}


def number(name: str) -> int:
    return _HERE[name]


def present(names: Iterable[str]) -> list[str]:
    """Returns those of the calls that this machine has."""
    return [name for name in names if name in _HERE]


def call(name: str, *arguments: int | bytes | Buffer) -> int:
    result: int = _syscall(_HERE[name], *arguments, *_UNUSED[len(arguments) :])
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def buffer(content: bytes) -> Buffer:
    return (ctypes.c_char * len(content)).from_buffer_copy(content)


def iovec(memory: Buffer) -> Buffer:
    return buffer(_IOVEC.pack(ctypes.addressof(memory), len(memory)))


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Reads another process's memory. The result is shorter than `size` where the mapping ends."""
    memory = (ctypes.c_char * size)()
    ours, theirs = _IOVEC.pack(ctypes.addressof(memory), size), _IOVEC.pack(address, size)
    count = call("process_vm_readv", pid, ours, 1, theirs, 1, 0)
    return memory.raw[:count]


def write_memory(pid: int, address: int, content: bytes) -> None:
    memory = buffer(content)
    call("process_vm_writev", pid, iovec(memory), 1, struct.pack("QQ", address, len(content)), 1)


def open_thread(thread: int) -> int | None:
    """Returns a pidfd for the thread, or None. Before Linux 6.9, only a process has one."""
    pidfd: int = _syscall(_HERE["pidfd_open"], thread, _PIDFD_THREAD, *_UNUSED[2:])
    return None if pidfd < 0 else pidfd


def take_descriptor(pidfd: int, fd: int) -> int:
    """Returns a copy of another process's descriptor. Closes the pidfd."""
    try:
        return call("pidfd_getfd", pidfd, fd)
    finally:
        os.close(pidfd)


def connect(fd: int, address: bytes) -> int:
    """Connects to a `struct sockaddr` of any family, and returns the errno, or 0."""
    return ctypes.get_errno() if _libc.connect(fd, address, len(address)) else 0


def bind(fd: int, address: bytes) -> int:
    """Binds to a `struct sockaddr` of any family, and returns the errno, or 0."""
    return ctypes.get_errno() if _libc.bind(fd, address, len(address)) else 0


def describe(fd: int) -> tuple[int, int]:
    """Returns a socket's family and type."""
    (borrowed := socket.socket(fileno=fd)).detach()
    return borrowed.family, borrowed.type


@contextmanager
def unblocked(fd: int) -> Generator[bool]:
    """Makes a descriptor non-blocking for a block, and yields whether it was blocking."""
    if blocks := os.get_blocking(fd):
        os.set_blocking(fd, False)
    try:
        yield blocks
    finally:
        if blocks:
            os.set_blocking(fd, True)
