"""Tracks the running commands, so that init can tell whose child or connection something is.

A command is known by a serial number. It is held by a pidfd, which is readable before its pid can
be used again, so `collect` ahead of each look-up rules out a wrong link.
"""

import fcntl
import itertools
import os
import resource
import select
import struct
import time

from . import syscalls
from .channel import MessageChannel
from .protocol import CommandLine, ExecEnded, ExecStarted
from .tracee import process_and_parent, read_proc

# Commands that are followed at once. Each takes a descriptor here and a span in the supervisor.
LIVE_LIMIT = 4096
# Descriptors that init keeps free for its other work.
_SPARE = 64
# Forks without a command between them; bounds the cost of one look-up.
_GENERATIONS = 64

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_ASK_FOR_EXIT = struct.pack("Q56x", _PIDFD_INFO_EXIT)


class ProcessTree:
    """Reports each command's start and end.

    Make it after the command's fork, so the command keeps the user's limit on descriptors.
    """

    def __init__(self, channel: MessageChannel) -> None:
        self.exits = select.epoll()
        self._channel = channel
        self._serials = itertools.count(1)
        self._running: dict[int, int] = {}
        self._pids: dict[int, int] = {}
        self.users_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = self.users_limit[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._room = min(LIVE_LIMIT, most - _SPARE)

    def owner(self, pid: int) -> int | None:
        """Returns the serial of the command that a process or thread, or else an ancestor, runs."""
        for _ in range(_GENERATIONS):
            if pid <= 1 or pid in self._running or not self._running:
                return self._running.get(pid)
            try:
                process, parent = process_and_parent(pid)
            except OSError:
                break
            pid = parent if process == pid else process
        return None

    def launch(self, thread: int, command: CommandLine) -> None:
        pid, parent_pid = process_and_parent(thread)
        replaced = self._running.get(pid)
        parent = replaced or self.owner(parent_pid)
        serial, now = next(self._serials), time.time()
        if followed := bool(replaced) or len(self._pids) < self._room:
            if not replaced:
                self._follow(pid)
            self._running[pid] = serial
        self._channel.queue(
            ExecStarted(
                command=command,
                serial=serial,
                parent=parent,
                pid=pid,
                ppid=parent_pid,
                at=now,
                followed=followed,
            )
        )
        if replaced:
            self._channel.queue(ExecEnded(serial=replaced, at=now, code=None))

    def adopt(self, pid: int, serial: int) -> None:
        """Follows a child of init's under a serial number that the supervisor has chosen."""
        self._follow(pid)
        self._running[pid] = serial

    def collect(self) -> None:
        for fd, _ in self.exits.poll(0, len(self._pids) + 1):
            pid = self._pids.pop(fd)
            serial = self._running.pop(pid)
            self._channel.queue(ExecEnded(serial=serial, at=time.time(), code=_exit_code(pid, fd)))
            os.close(fd)

    def _follow(self, pid: int) -> None:
        self.exits.register(fd := syscalls.call("pidfd_open", pid), select.EPOLLIN)
        self._pids[fd] = pid


def shell_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _exit_code(pid: int, pidfd: int) -> int | None:
    """Returns the exit code of a process that has ended, if it can be found.

    /proc has it until the parent has waited, and since Linux 6.15 the pidfd has it after.
    """
    try:
        fields = read_proc(pid, "stat").rpartition(b")")[2].split()
        if fields[0] in (b"Z", b"X"):
            return shell_code(int(fields[49]))
    except (OSError, ValueError, IndexError):
        pass
    try:
        known, status = struct.unpack("Q52xi", fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _ASK_FOR_EXIT))
    except OSError:
        return None
    return shell_code(status) if known & _PIDFD_INFO_EXIT else None
