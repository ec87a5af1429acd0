"""Makes the requests of ptrace(2). Each raises OSError if init does not trace the thread."""

import signal
import struct

from . import syscalls

TRACEME, ATTACH, SEIZE = 0, 16, 0x4206
CONTINUE, DETACH, TO_SYSCALL, INTERRUPT, LISTEN = 7, 17, 24, 0x4207, 0x4208
_GET_EVENT, _GET_REGISTERS, _SET_REGISTERS = 0x4201, 0x4204, 0x4205
_GET_MASK, _SET_MASK, _GET_SYSCALL = 0x420A, 0x420B, 0x420E

EVENT_EXEC, EVENT_STOP = 4, 128
SYSCALL_STOP = signal.SIGTRAP | 0x80
# TRACESYSGOOD, TRACEFORK, TRACECLONE and TRACEEXEC.
_OPTIONS = 1 << 0 | 1 << 1 | 1 << 3 | 1 << 4

# On the way to a signal's handler, the kernel turns the first into a restart or into EINTR, and the
# second always into a restart.
ERESTARTSYS, ERESTARTNOINTR = 512, 513

# Places in `struct user_regs_struct`, in words.
STACK_POINTER = syscalls.for_machine(19, 31)
_WORDS = syscalls.for_machine(27, 34)
_RAX, _ORIG_RAX, _X8, _PC = 10, 15, 8, 32
_SVC = bytes.fromhex("010000d4")
_GENERAL_REGISTERS = 1
_SYSCALL_INFO = struct.Struct("B3xIQ8xq48s")
_ENTRY = 1
# Made once, since a traced process waits for this read at each of its signals.
_REGISTERS = syscalls.buffer(bytes(8 * _WORDS))
_REGISTERS_VECTOR, _AS_WORDS = syscalls.iovec(_REGISTERS), struct.Struct(f"{_WORDS}q")


def request(kind: int, thread: int, data: int = 0) -> None:
    syscalls.call("ptrace", kind, thread, 0, data)


def seize(thread: int) -> bool:
    """Traces a thread, with the threads and forks that it makes. False if it has a tracer."""
    try:
        request(SEIZE, thread, _OPTIONS)
    except OSError:
        return False
    return True


def former_id(pid: int) -> int:
    """Returns the id that a thread had before its `execve` made it the main one."""
    syscalls.call("ptrace", _GET_EVENT, pid, 0, message := syscalls.buffer(bytes(8)))
    return int.from_bytes(message.raw, "little")


def registers(thread: int) -> list[int]:
    syscalls.call("ptrace", _GET_REGISTERS, thread, _GENERAL_REGISTERS, _REGISTERS_VECTOR)
    return [*_AS_WORDS.unpack(_REGISTERS)]


def set_registers(thread: int, words: list[int]) -> None:
    raw = syscalls.buffer(_AS_WORDS.pack(*words))
    syscalls.call("ptrace", _SET_REGISTERS, thread, _GENERAL_REGISTERS, syscalls.iovec(raw))


def swap_blocked(thread: int, mask: bytes) -> bytes:
    """Sets the signals that a thread blocks, and returns those that it blocked before."""
    syscalls.call("ptrace", _GET_MASK, thread, len(mask), before := syscalls.buffer(mask))
    syscalls.call("ptrace", _SET_MASK, thread, len(mask), mask)
    return before.raw


def interrupted_call(thread: int) -> int | None:
    """Returns the number of the call that a signal has just interrupted, if any.

    On ARM the kernel has by now pointed the thread back at the call, so one that it was only about
    to make counts too.
    """
    words = registers(thread)
    if syscalls.MACHINE == "x86_64":
        return words[_ORIG_RAX] if words[_RAX] == -ERESTARTSYS else None
    return words[_X8] if syscalls.read_memory(thread, words[_PC], len(_SVC)) == _SVC else None


def syscall(thread: int) -> bytes | int:
    """Returns a call's `struct seccomp_data` at its entry, and its result at its exit."""
    raw = syscalls.buffer(bytes(_SYSCALL_INFO.size))
    syscalls.call("ptrace", _GET_SYSCALL, thread, len(raw), raw)
    kind, machine, instruction, number_or_result, arguments = _SYSCALL_INFO.unpack(raw.raw)
    if kind != _ENTRY:
        return number_or_result
    return struct.pack("IIQ", number_or_result & 0xFFFFFFFF, machine, instruction) + arguments
