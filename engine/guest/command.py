"""Starts the command, confined, on pipes or a terminal of its own."""

import errno
import os
import signal
import socket
from contextlib import suppress

from . import cgroup, file_handler, privileges, seccomp
from .channel import Message, MessageChannel
from .job import Streams

NOT_FOUND, NOT_EXECUTABLE, CRENEL_FAILED = 127, 126, 125


class CommandProcess:
    """Forks and confines the command's process, which runs the program only after `release`."""

    def __init__(self, launch: Message) -> None:
        self.streams = streams = Streams(launch["terminal"])
        ours, theirs = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            try:
                os._exit(_run(launch, streams, MessageChannel(theirs)))
            except BaseException as error:
                MessageChannel(theirs).send("failed", error=str(error))
            finally:
                os._exit(CRENEL_FAILED)
        for fd in {*streams.theirs.values(), theirs.detach()}:
            os.close(fd)
        self._channel = MessageChannel(ours)
        report = self._channel.receive()
        if report["kind"] == "failed":
            raise OSError(report["error"])
        self.landlocked: bool = report["landlocked"]
        self.calls: int | None = next(iter(report["fds"]), None)
        """The seccomp listener for the command's calls, or None if the kernel cannot report."""

    def release(self) -> None:
        with self._channel.socket:
            self._channel.send("go")


def _run(launch: Message, streams: Streams, init: MessageChannel) -> int:
    streams.adopt()
    for number in set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    os.chdir(launch["cwd"])
    os.umask(launch["umask"])
    privileges.drop_all()
    if launch["memory_limited"]:
        cgroup.die_before_init()
    landlocked = privileges.refuse_outside_sockets()
    seccomp.confine()
    if not (calls := _observe(launch["orders"], landlocked)) and not landlocked:
        seccomp.close_unix_sockets()
    init.send("confined", calls, landlocked=landlocked)
    init.receive()
    return _execute(launch["argv"], launch["env"])


def _observe(orders: Message, landlocked: bool) -> list[int]:
    with suppress(OSError):
        privileges.check_that_init_can_serve()
        about_files = file_handler.CALLS if orders["file_calls"] else ()
        return [seccomp.observe(about_files, reads=bool(orders["paths"]), datagrams=landlocked)]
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
