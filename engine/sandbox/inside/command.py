"""Starts the command, confined, on pipes or a terminal of its own."""

import errno
import fcntl
import os
import signal
import socket
import termios
from contextlib import suppress

from . import cgroup, file_calls, git_config, kernel, privileges, seccomp
from .channel import Channel, Message

NOT_FOUND, NOT_EXECUTABLE, CRENEL_FAILED = 127, 126, 125


class Command:
    """Forked and confined, it waits for `release` before it runs the program."""

    def __init__(self, launch: Message) -> None:
        self.streams, theirs = _streams(launch["size"], launch["split_stderr"])
        self._has_terminal = bool(launch["size"])
        ours, childs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            try:
                os._exit(_run(launch, theirs, Channel(childs)))
            except BaseException as error:
                Channel(childs).send("failed", error=str(error))
            finally:
                os._exit(CRENEL_FAILED)
        for fd in {*theirs, childs.detach()}:
            os.close(fd)
        self._line = Channel(ours)
        report = self._line.receive()
        if report["kind"] == "failed":
            raise OSError(report["error"])
        self.calls: int | None = next(iter(report["fds"]), None)
        """Where the command's calls are reported, if the kernel can."""

    def release(self) -> None:
        with self._line.socket:
            self._line.send("go")

    def stopped(self, pid: int, number: int) -> None:
        """Some programs stop themselves on Ctrl-Z, and there is no shell here to say `fg`."""
        if self._has_terminal and (pid, number) == (self.pid, signal.SIGSTOP):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGCONT)


def _streams(size: list[int] | None, split_stderr: bool) -> tuple[list[int], list[int]]:
    """The supervisor's ends of stdin, stdout and (unless merged) stderr, and the command's."""
    if size:
        master, terminal = os.openpty()
        termios.tcsetwinsize(master, (size[0], size[1]))
        ours, theirs = [master, os.dup(master)], [terminal, terminal]
    else:
        (read_in, write_in), (read_out, write_out) = os.pipe(), os.pipe()
        ours, theirs = [write_in, read_out], [read_in, write_out]
    if not split_stderr:
        return ours, [*theirs, theirs[1]]
    read_error, write_error = os.pipe()
    return [*ours, read_error], [*theirs, write_error]


def _run(launch: Message, streams: list[int], init: Channel) -> int:
    os.setsid()
    for target, fd in enumerate(streams):
        os.dup2(fd, target)
    if launch["size"]:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    os.chdir(launch["cwd"])
    os.umask(launch["umask"])
    privileges.drop_all()
    if launch["memory_limited"]:
        cgroup.die_before_init()
    privileges.refuse_outside_sockets()
    seccomp.confine()
    init.send("confined", _observe(launch["orders"]))
    init.receive()
    return _execute(launch["argv"], launch["env"])


def _observe(orders: Message) -> list[int]:
    with suppress(OSError):
        os.close(kernel.take_descriptor(os.getpid(), 0))  # Redirection needs this to work.
        for_git = [git_config.CALL] if orders["git_configs"] else []
        about_files = file_calls.CALLS if orders["file_calls"] else for_git
        return [seccomp.observe(about_files, reads=bool(orders["paths"]))]
    return []


def _execute(argv: list[str], env: dict[str, str]) -> int:
    if not argv[0]:
        return _fail("", "the command's name is empty", NOT_FOUND)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # A shell tells a script with no `#!` from a binary.
            with suppress(OSError):
                os.execve("/bin/sh", ["sh", "-c", 'exec "$0" "$@"', *argv], env)
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            return _fail(argv[0], _what_is_missing(argv[0], env), NOT_FOUND)
        return _fail(argv[0], error.strerror, NOT_EXECUTABLE)


def _what_is_missing(name: str, env: dict[str, str]) -> str:
    folders = [""] if "/" in name else os.get_exec_path(env)
    if any(os.path.isfile(os.path.join(folder, name)) for folder in folders):
        return "its interpreter is not in the sandbox. Check its `#!` line, and its line endings"
    return "command not found in the sandbox"


def _fail(name: str, reason: str | None, code: int) -> int:
    os.write(2, f"crenel: {name!r}: {reason}\n".encode())
    return code
