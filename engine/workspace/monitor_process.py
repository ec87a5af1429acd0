"""Starts a run's workspace monitor, and holds the supervisor's end of the channel to it."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..guest.channel import Message, MessageChannel
from ..model.mount import Mount
from ..process import descriptors, spawn
from ..util import paths
from ..util.errors import CrenelError
from .options import WorkspaceOptions, check_workspace

LOST = "the process that protects the workspace has died"


class GitMounts(NamedTuple):
    mounts: list[Mount]
    """The private git directories and the like, which go over the workspace."""
    git_dirs: list[Path]
    """The host's git directories, which no other mount may show writable."""
    config: str
    """The user's system and global settings, as the sandbox has them."""


class MonitorProcess:
    """Make it before there is a thread or a loop. The monitor works while the sandbox starts."""

    def __init__(self, options: WorkspaceOptions, run_id: str, say: Callable[[str], None]) -> None:
        check_workspace(options.project.workspace)
        self.early_events: list[Message] = []
        """Those that came before the record was open."""
        self.notes: list[str] = []
        """Lines for the banner, once it is ready."""
        self.workspace, self._say = options.project.workspace, say
        ours, theirs = socket.socketpair()
        with theirs:
            work = partial(_monitor, options, run_id, theirs.fileno())
            self.pid = spawn.start(work, theirs.fileno())
        self.channel = MessageChannel(ours)

    def git_mounts(self) -> GitMounts:
        """Waits until the private git directories are made."""
        report = self._wait()
        mounts = [Mount(Path(source), Path(at), ro) for source, at, ro in report["mounts"]]
        return GitMounts(mounts, [*map(Path, report["git_dirs"])], report["config"])

    def wait_until_ready(self) -> None:
        """Waits for the first checkpoint."""
        self.notes = self._wait()["notes"]

    def _wait(self) -> Message:
        while True:
            try:
                report = self.channel.receive()
            except EOFError:
                raise CrenelError(LOST) from None
            match report["kind"]:
                case "event":
                    self.early_events.append(report)
                case "progress":
                    self._say(report["text"])
                case "failed":
                    raise CrenelError(report["error"])
                case _:
                    return report


def _monitor(options: WorkspaceOptions, run_id: str, fd: int) -> None:
    """Whatever ends the supervisor, short of a kill of every process, leaves this to finish."""
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda _number, _frame: None)
    gc.freeze()  # Garbage could close a descriptor whose number was given out again.
    for other in set(descriptors.open_now()) - {0, 1, 2, fd}:
        os.closerange(other, other + 1)
    os.set_inheritable(fd, False)
    descriptors.raise_limit()
    channel = MessageChannel(socket.socket(fileno=fd))
    from .checkpoints.history import History
    from .private_folder import PrivateFolder

    folder = PrivateFolder(run_id)
    try:
        folder.create()
        gc.disable()  # The start makes many objects, and no garbage.
        from .monitor import Monitor

        Monitor(options, folder, channel).run()
    except Exception as error:
        if not paths.run_dir(run_id).exists():  # The command never began.
            folder.remove()
            paths.remove_tree(History(run_id).folder)
        known = isinstance(error, CrenelError | OSError)
        with suppress(ConnectionError):
            channel.send("failed", error=str(error) if known else f"{LOST}: {error!r}")
