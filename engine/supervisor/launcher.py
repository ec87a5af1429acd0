"""Starts a run's supervisor, and holds the channel to it.

The supervisor reports on that channel whether the run is ready, and waits to be told to start the
command. If the channel closes before the run is detached, the command gets SIGHUP.
"""

import errno
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ..config.settings import Settings, Terminal
from ..guest.channel import MessageChannel
from ..housekeeping import run_locks
from ..process import descriptors, spawn
from ..process.fork_future import ForkFuture
from ..process.imports import frozen_imports
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import MonitorProcess
from ..workspace.options import WorkspaceOptions
from .keys import make_keys


class RunHandle:
    """Starts a run, and returns once its sandbox is ready. The command waits for `begin`."""

    def __init__(self, settings: Settings, terminal: Terminal | None, say: Callable[[str], None]):
        self.run_id = os.urandom(16).hex()
        ours, theirs = socket.socketpair()
        with theirs:
            work = partial(_supervise, settings, terminal, self.run_id, theirs.fileno())
            child = spawn.start(work, theirs.fileno())
        self._channel = MessageChannel(ours)
        try:
            while (report := self._channel.receive())["kind"] == "progress":
                say(report["text"])
            if report["kind"] == "failed":
                raise CrenelError(report["error"])
        except BaseException as error:
            ours.close()
            os.kill(child, signal.SIGTERM)
            os.waitpid(child, 0)
            if isinstance(error, EOFError):
                raise CrenelError("the run's supervisor died while it was starting") from None
            raise
        self.backend: str = report["backend"]
        self.image: str | None = report["image"]
        self.notes: list[str] = report["notes"]

    def begin(self, *, detached: bool = False) -> None:
        """Starts the command, and returns once it is running."""
        self._channel.send("begin", detached=detached)
        try:
            report = self._channel.receive()
        except EOFError:
            raise CrenelError("the run's supervisor died while it was starting") from None
        if report["kind"] == "failed":
            raise CrenelError(report["error"])

    def detach(self) -> None:
        """Lets the run outlive this process."""
        with suppress(ConnectionError):
            self._channel.send("detach")


def _supervise(
    settings: Settings, terminal: Terminal | None, run_id: str, launcher_fd: int
) -> None:
    os.set_inheritable(launcher_fd, False)
    launcher = MessageChannel(socket.socket(fileno=launcher_fd))
    sandbox = None
    try:
        _leave_the_terminal(launcher_fd)
        if sys.platform != "linux":  # It starts at 256 there, and no sandbox inherits it.
            descriptors.raise_limit()
        run_locks.claim(run_id)
        say = partial(_say, launcher)
        monitor = MonitorProcess(WorkspaceOptions.of(settings), run_id, say)
        # Each import comes as late as it can, so that the other core is busy meanwhile: first
        # with the keys, then with init.
        keys = cache(ForkFuture(lambda: make_keys(run_id, settings.signing_key)).result)
        with frozen_imports():
            from ..sandbox.sandbox import Sandbox
        sandbox = Sandbox(settings, run_id, say, monitor.git_mounts)
        sandbox.start(lambda: keys().authority_pem)
        with frozen_imports():
            from .supervisor import supervise
        supervise(settings, terminal, run_id, sandbox, monitor, keys(), launcher)
    except BaseException as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if sandbox:
            sandbox.remove()
        paths.remove_tree(paths.live_dir(run_id))
        launcher.send("failed", error=_explained(error))


def _say(launcher: MessageChannel, text: str) -> None:
    launcher.send("progress", text=text)


def _explained(error: BaseException) -> str:
    if not isinstance(error, OSError):
        return str(error) if isinstance(error, CrenelError) else f"the supervisor failed: {error!r}"
    folder, file = paths.state_dir(), Path(str(error.filename))
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    if full or file.is_relative_to(folder) or folder.is_relative_to(file):
        return (
            f"cannot write the run's files in {folder}: {error.strerror}. "
            "Put that right, or set CRENEL_HOME to another folder"
        )
    return str(error)


def _leave_the_terminal(keep: int) -> None:
    """Drops the caller's session and descriptors: `$(crenel run -d ...)` waits for every writer."""
    os.setsid()
    os.chdir("/")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    null = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors.open_now():
        if fd not in (keep, null):
            os.dup2(null, fd, inheritable=fd < 3)
