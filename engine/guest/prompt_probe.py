"""Looks at the terminal and its foreground job, to help tell whether that waits for a person.

It starts no process, which would count as the sandbox's work when changes are attributed.
"""

import os
from contextlib import suppress

from .job import in_line_mode
from .protocol import PromptProbed
from .syscalls import for_machine
from .tracee import read_proc

_READ = for_machine(b"0", b"63")
_TERMINALS = ("/dev/pts/", "/dev/tty")
# Threads of one process that are looked at.
_THREAD_LIMIT = 128


def probe_prompt() -> PromptProbed:
    takes_keys, job = False, list[int]()
    with suppress(OSError):
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
        try:
            takes_keys, job = not in_line_mode(terminal), _members(os.tcgetpgrp(terminal))
        finally:
            os.close(terminal)
    is_listening = takes_keys or any(map(_reads_terminal, job))
    runnable = sum(map(_runnable_seconds, job)) if is_listening else 0.0
    return PromptProbed(is_listening=is_listening, runnable=runnable)


def _members(group: int) -> list[int]:
    members: list[int] = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if pid != os.getpid() and os.getpgid(pid) == group:
                members.append(pid)
    return members


def _reads_terminal(pid: int) -> bool:
    with suppress(OSError, ValueError):
        call, fd, *_ = read_proc(pid, "syscall").split()
        return call == _READ and os.readlink(f"/proc/{pid}/fd/{int(fd, 16)}").startswith(_TERMINALS)
    return False


def _runnable_seconds(pid: int) -> float:
    """Adds the time spent waiting for a core to that on one, so a busy machine hides no work."""
    nanoseconds = 0
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task")[:_THREAD_LIMIT]:
            nanoseconds += sum(map(int, read_proc(pid, f"task/{thread}/schedstat").split()[:2]))
    return nanoseconds / 1e9
