"""System calls that the standard library lacks."""

import ctypes
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

MACHINE = os.uname().machine
MACHINES = ("x86_64", "aarch64")

# One column for each of MACHINES, from the kernel's syscall_64.tbl and asm-generic/unistd.h.
_NUMBERS = {
    "add_key": (248, 217),
    "capget": (125, 90),
    "capset": (126, 91),
    "connect": (42, 203),
    "execve": (59, 221),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "pidfd_getfd": (438, 438),
    "pidfd_open": (434, 434),
    "prctl": (157, 167),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "ptrace": (101, 117),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "sendto": (44, 206),
    "socket": (41, 198),
}

type Buffer = ctypes.Array[ctypes.c_char]


def for_machine[T](*choices: T) -> T:
    return choices[MACHINES.index(MACHINE)]


def number(name: str) -> int:
    return for_machine(*_NUMBERS[name])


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
    memory = buffer(bytes(size))
    count = call("process_vm_readv", pid, iovec(memory), 1, struct.pack("QQ", address, size), 1)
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
