"""Sets up the command's standard streams, as a shell does for a job, and probes its terminal.

The command's parent leads the session, since the kernel suspends no job whose parent is in
another.
"""

import fcntl
import os
import signal
import sys
import termios
from collections.abc import Container
from contextlib import suppress

from .protocol import Terminal

_IUTF8 = 0o40000  # Backspace takes a whole character.

_EDITING = termios.ICANON | termios.ECHO


class Streams:
    """Opens the command's terminal and pipes."""

    def __init__(self, terminal: Terminal | None) -> None:
        with suppress(PermissionError):  # Init leads a session already.
            os.setsid()
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        self.inputs: list[int] = []
        """The supervisor's ends: the terminal if there is one, then stdin if it is a pipe."""
        self.outputs: dict[str, int] = {}
        """The same, by stream. The terminal is the first stream that is on it."""
        ends: dict[int, int] = {}
        if terminal:
            master, slave = _open_terminal(terminal)
            ends = dict.fromkeys(terminal.streams, slave)
            self.inputs.append(master)
            self.outputs["stdout" if 1 in ends else "stderr"] = os.dup(master)
        self._terminal = next(iter(ends), None)
        if 0 not in ends:
            ends[0], ours = os.pipe()
            self.inputs.append(ours)
        for fd, name in ((1, "stdout"), (2, "stderr")):
            if fd not in ends:
                self.outputs[name], ends[fd] = os.pipe()
        self.theirs = ends

    def adopt(self) -> None:
        """Takes over the streams and the terminal's foreground.

        Call it in the command's process.
        """
        os.setpgid(0, 0)
        for target, fd in self.theirs.items():
            os.dup2(fd, target)
        if self._terminal is not None:
            os.tcsetpgrp(self._terminal, os.getpid())


class ProcessGroup:
    """Is a command that was started as a job, with whatever shares its group."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.is_stopped = False

    def signal(self, name: str) -> None:
        """Signals the group, and wakes it if stopped. It takes a name: hosts' numbers differ."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.Signals[name])
            if self.is_stopped and name != "SIGTSTP":
                self.is_stopped = False
                os.killpg(self.pid, signal.SIGCONT)


def close_descriptors(kept: Container[int]) -> None:
    """Closes all others, in a forked child."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd not in kept:
            with suppress(OSError):  # The listing's own.
                os.close(fd)


def watch_children() -> int:
    """Returns a descriptor that is readable whenever a child may have changed state."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda _number, _frame: None)
    # PID 1 gets no signal from inside the sandbox that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return readable


def _open_terminal(like: Terminal) -> tuple[int, int]:
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    termios.tcsetwinsize(slave, (like.rows, like.columns))
    settings = termios.tcgetattr(slave)
    settings[0] = _IUTF8 | (settings[0] if like.flow_control else settings[0] & ~termios.IXON)
    for name, key in like.keys.items():
        settings[6][getattr(termios, name)] = key
    termios.tcsetattr(slave, termios.TCSANOW, settings)
    return master, slave


def is_reading() -> bool:
    """Returns whether a process waits in a read of the terminal.

    It holds the terminal's read lock, so a read of no bytes would block. A child tries that, since
    in this session only the foreground may read.
    """
    with suppress(OSError):
        if child := os.fork():
            return os.waitpid(child, 0)[1] != 0
        try:
            terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
            os.setsid()
            os.read(terminal, 0)
        finally:
            os._exit(isinstance(sys.exception(), BlockingIOError))
    return False


def in_line_mode(terminal: int) -> bool:
    """Returns whether lines are edited and echoed: not so for single keys or a password prompt."""
    return termios.tcgetattr(terminal)[3] & _EDITING == _EDITING
