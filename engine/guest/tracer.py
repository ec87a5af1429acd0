"""Keeps a signal from ending a call with EINTR only because the call waited for init.

A reported call can be interrupted until init has received it, and no flag of seccomp's prevents
that. The kernel restarts it unless the signal's handler lacks SA_RESTART. So init traces a process
from when it installs such a handler until it runs another program. When a signal interrupts a
reported call there, init blocks signals, lets the call run again, and unblocks them at its exit.

Other processes are not traced, since a traced one is interrupted even by the signals that it
ignores. One with such a handler has to cope with that anyway.
"""

import os
import signal
import struct
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from . import ca_environment, ptrace, seccomp, syscalls
from .seccomp import Call

_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_SA_RESTART = 0x10000000
# An inner filter may answer the call with SIGSYS, which kills if it is blocked.
_BLOCKED = (~(1 << signal.SIGSYS - 1)).to_bytes(8, "little", signed=True)
# Seconds for which a debugger's call waits until init has let go of its target.
_PATIENCE = 2
# Threads that init stays away from, since a debugger is about to attach to them.
_CLAIMS_KEPT = 64


class Tracer:
    def __init__(self, reporting: seccomp.Program, env: dict[str, str]) -> None:
        self._reporting, self._env = reporting, env
        self._numbers = seccomp.call_numbers(reporting)
        self._repeating: dict[int, bytes] = {}
        """The threads whose call runs again, and the signals that they themselves had blocked."""
        self._served: set[int] = set()
        """Threads whose latest call did reach init, so that an interruption is the kernel's own."""
        self._claimed: deque[int] = deque(maxlen=_CLAIMS_KEPT)
        self._debuggers: list[tuple[int, Call, float]] = []
        """The calls that wait to attach, each with its target and its deadline."""
        self._ptrace = syscalls.number("ptrace")
        self.handlers: dict[int, Callable[[Call], None]] = {
            syscalls.number("rt_sigaction"): self._sigaction
        }

    def attach(self, thread: int) -> None:
        """Traces all threads of a process, unless it has a tracer already."""
        seized = self._seize(thread)
        while seized:
            seized = [it for it in os.listdir(f"/proc/{thread}/task") if self._seize(int(it))]

    def is_repeating(self, thread: int) -> bool:
        return thread in self._repeating

    def after_reply(self, thread: int) -> None:
        """Lets the signal that init holds back end the call, if the call now really waits."""
        if thread in self._repeating:
            self._served.add(thread)
            with suppress(OSError):
                ptrace.request(ptrace.INTERRUPT, thread)
        else:
            self._served.discard(thread)

    def takes(self, call: Call) -> bool:
        """Returns whether a debugger made the call, and answers it once its target is free."""
        if call.number != self._ptrace:
            return False
        target = call.thread if call.arguments[0] == ptrace.TRACEME else call.arguments[1]
        self._claimed.append(target := target & 0xFFFFFFFF)
        try:
            ptrace.request(ptrace.INTERRUPT, target)
        except OSError:
            call.reply(None)
            return True
        if target == call.thread:  # It cannot stop while it waits here, so it has to call again.
            call.reply(ptrace.ERESTARTNOINTR)
        else:
            self._debuggers.append((target, call, time.monotonic() + _PATIENCE))
        return True

    def answer_debuggers(self, freed: int = 0) -> None:
        """Lets those attach whose target is free, and those try who have waited too long."""
        for waiting in [*self._debuggers]:
            target, call, deadline = waiting
            if target == freed or deadline < time.monotonic():
                self._debuggers.remove(waiting)
                with suppress(OSError):
                    call.reply(None)

    def on_stop(self, thread: int, status: int) -> bool:
        """Lets a thread go on from a tracing stop. Returns whether job control has stopped it."""
        event, number = status >> 16, os.WSTOPSIG(status)
        due = 0 if event or number == ptrace.SYSCALL_STOP else number
        is_suspended = event == ptrace.EVENT_STOP and number in _STOP_SIGNALS
        try:
            if event == ptrace.EVENT_EXEC:
                self._after_exec(thread)
            elif thread in self._claimed:
                self._detach(thread, thread, due)
            elif is_suspended:
                ptrace.request(ptrace.LISTEN, thread)
            else:
                with suppress(OSError):
                    if due:
                        self._before_signal(thread)
                    elif not event:
                        self._at_syscall(thread)
                how = ptrace.TO_SYSCALL if thread in self._repeating else ptrace.CONTINUE
                ptrace.request(how, thread, due)
        except OSError:  # It is a child that init does not trace, or has been killed.
            return number in _STOP_SIGNALS
        return is_suspended

    def on_exit(self, thread: int) -> None:
        self._repeating.pop(thread, None)
        self._served.discard(thread)
        self.answer_debuggers(thread)

    def _seize(self, thread: int) -> bool:
        return thread not in self._claimed and ptrace.seize(thread)

    def _sigaction(self, call: Call) -> None:
        action = syscalls.read_memory(call.thread, call.arguments[1], 16).ljust(16, b"\0")
        handler, flags = struct.unpack("QQ", action)
        if handler > signal.SIG_IGN and not flags & _SA_RESTART:
            self.attach(call.thread)

    def _before_signal(self, thread: int) -> None:
        """Blocks signals if a call has to run again. The kernel then queues this one anew."""
        if thread in self._repeating:
            return
        if thread in self._served:
            self._served.remove(thread)
        elif ptrace.interrupted_call(thread) in self._numbers:
            self._repeating[thread] = ptrace.swap_blocked(thread, _BLOCKED)

    def _at_syscall(self, thread: int) -> None:
        seen = ptrace.syscall(thread)
        if isinstance(seen, bytes):
            if seccomp.is_reported(self._reporting, seen):
                return
            self._served.add(thread)
        elif seen != -ptrace.ERESTARTSYS:
            self._served.discard(thread)
        self._unblock(thread, thread)

    def _after_exec(self, pid: int) -> None:
        with suppress(OSError, ValueError):
            ca_environment.add_if_missing(pid, self._env)
        self._detach(pid, ptrace.former_id(pid), 0)

    def _detach(self, thread: int, former_id: int, due: int) -> None:
        self._unblock(thread, former_id)
        ptrace.request(ptrace.DETACH, thread, due)
        for each in {thread, former_id}:
            self.on_exit(each)

    def _unblock(self, thread: int, former_id: int) -> None:
        if (mask := self._repeating.pop(former_id, None)) is not None:
            ptrace.swap_blocked(thread, mask)
