"""Starts every child that runs Crenel's own code, less its parent's descriptors, and awaits it.

A fork is safe only in a process with no other thread, event loop or open database. On macOS the
resolver, the proxy settings, FSEvents and SQLite may crash in a forked child too, and once a
process has looked a name up, its child may even crash within `fork` itself.
"""

import gc
import os
import resource
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ..guest.channel import Failed, Message, MessageChannel
from ..util.errors import CrenelError

SELF_ARGV = (sys.executable, "-I", "-m", "crenel.app")
"""Starts Crenel's own command line, isolated so that no workspace can lend it a module."""

_BOOT = "import pickle, sys; pickle.load(sys.stdin.buffer)()"

# On macOS the hard limit is infinite, and setrlimit(2) says to ask for no more than this.
DARWIN_OPEN_MAX = 10240


def fork(work: Callable[[], object], *keep: int) -> int:
    """Runs `work` in a fork that has only the descriptors `keep`, and returns its id."""
    if not (child := os.fork()):
        _run_child(work, keep)
    return child


def start(work: Callable[[], object], *keep: int) -> int:
    """Does as `fork` on Linux. Elsewhere it starts a new interpreter, so `work` must pickle."""
    if sys.platform == "linux":
        return fork(work, *keep)
    import pickle

    pickled = pickle.dumps(partial(_run_child, work, keep))
    reader, writer = os.pipe()  # The work may hold secrets, so it is no argument.
    for fd in keep:
        os.set_inheritable(fd, True)
    silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    child = os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-c", _BOOT],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0), *silence],
    )
    os.close(reader)
    with suppress(BrokenPipeError), open(writer, "wb") as pipe:  # The child is dead already.
        pipe.write(pickled)
    return child


def with_channel(
    starter: Callable[..., int], work: Callable[[MessageChannel], object], *keep: int
) -> tuple[int, MessageChannel]:
    """Gives a child of `fork` or `start` a channel. Returns its id, and the parent's end."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = starter(partial(_on_channel, work, theirs.fileno()), theirs.fileno(), *keep)
    return child, MessageChannel(ours)


def compute[T](work: Callable[[], T]) -> Callable[[], T]:
    """Computes a value in a fork, on another core. Returns a function that waits for the value.

    If the child fails or is killed, that function does the work itself, and so raises its error.
    """
    import pickle

    reader, writer = os.pipe()

    def answer() -> None:
        gc.disable()  # It only costs time in a child that ends at once.
        with open(writer, "wb") as pipe:
            pickle.dump(work(), pipe)

    def result() -> T:
        with open(reader, "rb") as pipe:
            pickled = pipe.read()
        os.waitpid(child, 0)
        with suppress(EOFError, pickle.PickleError):
            return pickle.loads(pickled)
        return work()

    child = fork(answer, writer)
    os.close(writer)
    return cache(result)


def popen_options() -> dict[str, Any]:
    """Returns the `subprocess` options for a program that starts in `/`.

    It uses posix_spawn only if it has no folder to change to and no descriptors to close. A
    supervisor is in `/` already, and none of its descriptors is inheritable.
    """
    if sys.platform == "darwin" and os.getcwd() == "/":
        return {"close_fds": False}
    return {"cwd": "/"}


def _run_child(work: Callable[[], object], keep: tuple[int, ...]) -> None:
    """Lets go of the parent's descriptors, does the work and exits.

    A copy would keep a lock, a channel or the pipe of `$(crenel run -d ...)` open. Each becomes
    /dev/null and is not closed, so an inherited object that closes its number later does no harm.
    """
    try:
        null = os.open(os.devnull, os.O_RDWR)
        for fd in _open_descriptors():
            if fd in keep:
                os.set_inheritable(fd, False)
            elif fd != null:
                os.dup2(null, fd, inheritable=fd < 3)
        work()
    finally:
        os._exit(0)


def _on_channel(work: Callable[[MessageChannel], object], fd: int) -> None:
    work(MessageChannel(socket.socket(fileno=fd)))


def _open_descriptors() -> list[int]:
    """Returns the open descriptors, plus one that served to list them and is closed again."""
    return [*map(int, os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd"))]


def raise_fd_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = hard if sys.platform == "linux" else min(hard, DARWIN_OPEN_MAX)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


class StartProgress(Message):
    """Holds a line for the user, about a start that takes long."""

    text: str


def unexpected(message: Message) -> None:
    raise CrenelError(f"an unexpected message came: {type(message).__name__}")


def expect[M: Message](
    channel: MessageChannel,
    wanted: type[M],
    lost: str,
    meanwhile: Callable[[Message], None] = unexpected,
) -> M:
    """Returns the next message of the wanted class, and gives earlier ones to `meanwhile`.

    Raises CrenelError if the other process reports a failure, or with `lost` if it has gone.
    """
    while True:
        try:
            message = channel.receive()
        except EOFError:
            raise CrenelError(lost) from None
        if isinstance(message, wanted):
            return message
        if isinstance(message, Failed):
            raise CrenelError(message.error)
        meanwhile(message)
