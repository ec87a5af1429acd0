"""Gives Node the run's CA when it is started with an emptied environment.

Other runtimes fall back on the system's roots, which include the CA. Node has its own built in
and takes more from one variable only, and tools often start it with that variable filtered out.
So init stops Node between `execve` and its first instruction, and adds the variable to its stack.
"""

import os
import struct
from contextlib import suppress

from . import kernel

VARIABLE = "NODE_EXTRA_CA_CERTS"
_PROGRAMS = ("node", "nodejs")
# The kernel's limit on arguments and environment keeps their pointers well below this.
_VECTORS_LIMIT = 1 << 21

_DETACH, _GETREGSET, _SETREGSET, _SEIZE = 17, 0x4204, 0x4205, 0x4206
_TRACE_EXEC, _EVENT_EXEC = 1 << 4, 4
_GENERAL_REGISTERS = 1
_REGISTERS_SIZE = 34 * 8


def seize_if_node(thread: int, path: str) -> None:
    if os.path.basename(path) in _PROGRAMS:
        kernel.call("ptrace", _SEIZE, thread, 0, _TRACE_EXEC)


def release(pid: int, status: int, authority: str) -> None:
    """Lets go of a process that stopped while seized: in its new program, or for a signal."""
    event = status >> 16
    with suppress(OSError, ValueError):
        if event == _EVENT_EXEC and not _has_variable(pid):
            _add_variable(pid, f"{VARIABLE}={authority}\0".encode())
    with suppress(OSError):
        kernel.call("ptrace", _DETACH, pid, 0, 0 if event else os.WSTOPSIG(status))


def _has_variable(pid: int) -> bool:
    with open(f"/proc/{pid}/environ", "rb") as environment:
        return f"\0{VARIABLE}=".encode() in b"\0" + environment.read()


def _add_variable(pid: int, entry: bytes) -> None:
    """Copies argc, argv, envp and auxv further down the stack, with one more entry in envp."""
    registers = kernel.buffer(bytes(_REGISTERS_SIZE))
    where = kernel.iovec(registers)
    kernel.call("ptrace", _GETREGSET, pid, _GENERAL_REGISTERS, where)
    offset = 8 * kernel.for_machine(19, 31)
    (stack,) = struct.unpack_from("Q", registers, offset)
    words = memoryview(kernel.read_memory(pid, stack, _VECTORS_LIMIT)).cast("Q").tolist()
    envp = words[0] + 2
    auxv = words.index(0, envp) + 1
    end = auxv + 2 * words[auxv::2].index(0) + 2
    size = 8 * (end + 1)
    stack = (stack - size - len(entry)) & ~15
    vectors = [*words[:envp], stack + size, *words[envp:end]]
    kernel.write_memory(pid, stack, struct.pack(f"{len(vectors)}Q", *vectors) + entry)
    struct.pack_into("Q", registers, offset, stack)
    kernel.call("ptrace", _SETREGSET, pid, _GENERAL_REGISTERS, where)
