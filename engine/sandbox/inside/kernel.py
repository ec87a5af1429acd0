"""System calls that the standard library lacks."""

import ctypes
import os
import struct
from collections.abc import Iterable

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
# Nearly every reported call needs this one, and declared types make it quicker than `call`.
_read_memory = _libc["syscall"]
_read_memory.argtypes = [ctypes.c_long] * 2 + [ctypes.c_char_p, ctypes.c_long] * 2 + [ctypes.c_long]
_IOVEC = struct.Struct("QQ")

MACHINE = os.uname().machine
MACHINES = ("x86_64", "aarch64")

# One column for each of MACHINES, from the kernel's syscall_64.tbl and asm-generic/unistd.h.
_NUMBERS = {
    "add_key": (248, 217),
    "capget": (125, 90),
    "capset": (126, 91),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "open": (2, None),
    "openat": (257, 56),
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
    "seccomp": (317, 277),
    "sendto": (44, 206),
    "socket": (41, 198),
    "unlink": (87, None),
    "unlinkat": (263, 35),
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
    """Those of the calls that this machine has."""
    return [name for name in names if name in _HERE]


def call(name: str, *arguments: int | bytes | Buffer) -> int:
    padded = (number(name), *arguments, *[0] * (6 - len(arguments)))
    result: int = _libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in padded))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def buffer(content: bytes) -> Buffer:
    return ctypes.create_string_buffer(content, len(content))


def iovec(memory: Buffer) -> Buffer:
    return buffer(struct.pack("QQ", ctypes.addressof(memory), len(memory)))


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Shorter than `size` where the mapping ends."""
    memory = ctypes.create_string_buffer(size)
    ours, theirs = _IOVEC.pack(ctypes.addressof(memory), size), _IOVEC.pack(address, size)
    if (count := _read_memory(_HERE["process_vm_readv"], pid, ours, 1, theirs, 1, 0)) < 0:
        raise OSError(ctypes.get_errno(), "process_vm_readv")
    return memory.raw[:count]


def write_memory(pid: int, address: int, content: bytes) -> None:
    memory = buffer(content)
    call("process_vm_writev", pid, iovec(memory), 1, struct.pack("QQ", address, len(content)), 1)


def take_descriptor(pid: int, fd: int) -> int:
    """A copy of another process's descriptor."""
    process = call("pidfd_open", pid)
    try:
        return call("pidfd_getfd", process, fd)
    finally:
        os.close(process)
