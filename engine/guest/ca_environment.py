"""Gives the run's CA to runtimes that are started with an emptied environment.

Most programs fall back on the system's roots, which include the CA. Node, uv and many Pythons bring
their own and take more from a variable only, and tools often start them with it filtered out. So
init stops them between `execve` and their first instruction, and adds it to their stack.
"""

import os
import struct
from itertools import accumulate

from . import ptrace, syscalls
from .tracee import read_proc

VARIABLES = (
    *("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "DENO_CERT"),
    *("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS"),
)
_PROGRAMS = ("node", "nodejs", "bun", "deno", "python", "pip", "uv", "uvx")
# The kernel's limit on arguments and environment keeps their pointers well below this.
_VECTORS_LIMIT = 1 << 21


def brings_own_roots(path: str) -> bool:
    return path.rpartition("/")[2].rstrip("0123456789.") in _PROGRAMS


def add_if_missing(pid: int, env: dict[str, str]) -> None:
    """Completes the environment of a traced process that has stopped at the end of `execve`."""
    name = os.fsdecode(read_proc(pid, "comm")).removesuffix("\n")
    if brings_own_roots(name) and (names := _missing(pid)):
        _add_variables(pid, [os.fsencode(f"{name}={env[name]}\0") for name in names])


def _missing(pid: int) -> list[str]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        present = b"\0" + file.read()
    return [name for name in VARIABLES if f"\0{name}=".encode() not in present]


def _add_variables(pid: int, entries: list[bytes]) -> None:
    """Copies argc, argv, envp and auxv further down the stack, with more entries in envp."""
    registers = ptrace.registers(pid)
    stack = registers[ptrace.STACK_POINTER]
    words = memoryview(syscalls.read_memory(pid, stack, _VECTORS_LIMIT)).cast("Q").tolist()
    envp = words[0] + 2
    auxv = words.index(0, envp) + 1
    end = auxv + 2 * words[auxv::2].index(0) + 2
    size, text = 8 * (end + len(entries)), b"".join(entries)
    stack = (stack - size - len(text)) & ~15
    pointers = accumulate(map(len, entries[:-1]), initial=stack + size)
    vectors = [*words[:envp], *pointers, *words[envp:end]]
    syscalls.write_memory(pid, stack, struct.pack(f"{len(vectors)}Q", *vectors) + text)
    registers[ptrace.STACK_POINTER] = stack
    ptrace.set_registers(pid, registers)
