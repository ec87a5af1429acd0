"""Gives the run's CA to runtimes that are started with an emptied environment.

Most programs fall back on the system's roots, which include the CA. Node, uv and many Pythons bring
their own and take more from a variable only, and tools often start them with it filtered out. So
init stops them between `execve` and their first instruction, and adds it to their stack.
"""

import os
import struct
from contextlib import suppress
from itertools import accumulate

from . import syscalls

VARIABLES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_PROGRAMS = ("node", "nodejs", "bun", "python", "pip", "uv", "uvx")
# The kernel's limit on arguments and environment keeps their pointers well below this.
_VECTORS_LIMIT = 1 << 21

_DETACH, _GETREGSET, _SETREGSET, _SEIZE = 17, 0x4204, 0x4205, 0x4206
_TRACE_EXEC, _EVENT_EXEC = 1 << 4, 4
_GENERAL_REGISTERS = 1
_REGISTERS_SIZE = 34 * 8


def seize_if_needed(thread: int, path: str) -> None:
    if os.path.basename(path).rstrip("0123456789.") in _PROGRAMS:
        syscalls.call("ptrace", _SEIZE, thread, 0, _TRACE_EXEC)


def release(pid: int, status: int, env: dict[str, str]) -> None:
    """Detaches from a seized process that has stopped, in its new program or for a signal."""
    event = status >> 16
    with suppress(OSError, ValueError):
        if event == _EVENT_EXEC and (names := _missing(pid)):
            _add_variables(pid, [os.fsencode(f"{name}={env[name]}\0") for name in names])
    with suppress(OSError):
        syscalls.call("ptrace", _DETACH, pid, 0, 0 if event else os.WSTOPSIG(status))


def _missing(pid: int) -> list[str]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        present = b"\0" + file.read()
    return [name for name in VARIABLES if f"\0{name}=".encode() not in present]


def _add_variables(pid: int, entries: list[bytes]) -> None:
    """Copies argc, argv, envp and auxv further down the stack, with more entries in envp."""
    registers = syscalls.buffer(bytes(_REGISTERS_SIZE))
    where = syscalls.iovec(registers)
    syscalls.call("ptrace", _GETREGSET, pid, _GENERAL_REGISTERS, where)
    offset = 8 * syscalls.for_machine(19, 31)
    (stack,) = struct.unpack_from("Q", registers, offset)
    words = memoryview(syscalls.read_memory(pid, stack, _VECTORS_LIMIT)).cast("Q").tolist()
    envp = words[0] + 2
    auxv = words.index(0, envp) + 1
    end = auxv + 2 * words[auxv::2].index(0) + 2
    size, text = 8 * (end + len(entries)), b"".join(entries)
    stack = (stack - size - len(text)) & ~15
    pointers = accumulate(map(len, entries[:-1]), initial=stack + size)
    vectors = [*words[:envp], *pointers, *words[envp:end]]
    syscalls.write_memory(pid, stack, struct.pack(f"{len(vectors)}Q", *vectors) + text)
    struct.pack_into("Q", registers, offset, stack)
    syscalls.call("ptrace", _SETREGSET, pid, _GENERAL_REGISTERS, where)
