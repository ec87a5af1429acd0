"""Starts a run's workspace monitor, and holds the supervisor's end of the channel to it."""

import gc
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..config.settings import ProjectSettings, WorkspaceSettings
from ..guest.channel import Failed, Message, MessageChannel
from ..model.mount import Mount
from ..process import spawn
from ..process.spawn import StartProgress, expect, unexpected
from ..record.events import RunEvent
from ..util import paths
from ..util.errors import CrenelError
from .messages import FirstCheckpointTaken, GitPrepared, SendHomes, SendTrees, TreesSent

if TYPE_CHECKING:
    from .secrets.secret_files import SecretFiles

LOST = "the process that protects the workspace has died"


class GitMounts(NamedTuple):
    mounts: list[Mount]
    """The private git directories and the like, which go over the workspace."""
    git_dirs: list[Path]
    """The host's git directories, which no other mount may show writable."""
    config: str
    """The user's system and global settings, as the sandbox has them."""


class MonitorProcess:
    """Follows the monitor while it prepares the workspace, which it does as the sandbox starts."""

    ready: FirstCheckpointTaken
    secret_files: "SecretFiles"
    has_replica = False
    """Whether the command writes elsewhere, so that only the monitor can tell what has changed."""

    def __init__(
        self, pid: int, channel: MessageChannel, workspace: Path, say: Callable[[str], None]
    ) -> None:
        self.pid, self.channel, self.workspace, self._say = pid, channel, workspace, say
        self.early_events: list[RunEvent] = []
        """Those that came before the record was open."""

    def git_mounts(self) -> GitMounts:
        """Waits until the private git directories are made."""
        git = expect(self.channel, GitPrepared, LOST, self._meanwhile)
        mounts = [Mount(Path(source), Path(at), ro) for source, at, ro in git.mounts]
        return GitMounts(mounts, [*map(Path, git.git_dirs)], git.config)

    def wait_until_ready(self) -> list[str]:
        """Waits for the first checkpoint, and returns lines for the banner."""
        self.ready = expect(self.channel, FirstCheckpointTaken, LOST, self._meanwhile)
        return self.ready.notes

    def send_trees(self, request: SendTrees) -> None:
        """Has the monitor fill a sandbox's volume, and waits. Call it once the monitor is ready."""
        self.channel.hand_over(request)
        self.has_replica |= not request.zone
        expect(self.channel, TreesSent, LOST, self._meanwhile)

    def send_homes(self) -> None:
        """Has the monitor send what was put into the homes since `send_trees`, and waits."""
        self.channel.send(SendHomes())
        expect(self.channel, TreesSent, LOST, self._meanwhile)

    def read_secret_files(self, files: "SecretFiles") -> None:
        """Reads the files of secrets that the workspace has at the start."""
        self.secret_files = files
        self.secret_files.add(self.ready.listing.secret_files)

    def _meanwhile(self, message: Message) -> None:
        match message:
            case RunEvent():
                self.early_events.append(message)
            case StartProgress():
                self._say(message.text)
            case _:
                unexpected(message)


def start_monitor(
    settings: WorkspaceSettings, run_id: str, backend: str, say: Callable[[str], None]
) -> MonitorProcess:
    """Starts the monitor. An isolated run's copy is made to suit the `backend`."""
    check_workspace(settings.project.workspace)
    pid, channel = spawn.with_channel(spawn.start, partial(_monitor, settings, run_id, backend))
    return MonitorProcess(pid, channel, written_folder(settings, run_id), say)


def written_folder(settings: ProjectSettings, run_id: str) -> Path:
    """Returns the folder of the host that a run has as its workspace: the user's, or a copy."""
    if not settings.isolate:
        return settings.project.workspace
    from .isolated.copies import WorkspaceCopy

    return WorkspaceCopy.for_run(settings, run_id).files


def start_spare(settings: WorkspaceSettings, backend: str) -> None:
    """Starts a process that prepares the next isolated run's copy, and that nothing waits for."""
    os.waitpid(spawn.start(partial(spawn.start, partial(_prepare_spare, settings, backend))), 0)


def check_workspace(workspace: Path) -> None:
    """Raises CrenelError for a folder that no sandbox may be given."""
    home = Path.home().resolve()
    if paths.identity(workspace) in map(paths.identity, (home, *home.parents)):
        raise CrenelError(
            f"the workspace would be {workspace}, which holds your whole home folder with its "
            "keys and start-up files. Run crenel from a project's folder"
        )


def _monitor(
    settings: WorkspaceSettings, run_id: str, backend: str, channel: MessageChannel
) -> None:
    """Runs the monitor, which outlasts whatever ends the supervisor short of a kill of both."""
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda _number, _frame: None)
    gc.disable()  # The start makes many objects, and no garbage.
    spawn.raise_fd_limit()
    from .checkpoints.history import History
    from .private_folder import PrivateFolder

    def say(text: str) -> None:
        channel.send_unless_gone(StartProgress(text=text))

    folder, claimed = PrivateFolder(run_id), None
    try:
        folder.create()
        if settings.isolate:
            from .isolated.preparation import claim_copy

            claimed = claim_copy(settings, run_id, backend, say)
        from .monitor import Monitor

        Monitor(settings, folder, channel, claimed).run()
    except Exception as error:
        if not paths.run_dir(run_id).exists():  # The command never began.
            folder.remove()
            paths.remove_tree(History(run_id).folder)
            if claimed:
                from .isolated.preparation import give_back

                give_back(claimed.copy, run_id)
        known = isinstance(error, CrenelError | OSError)
        channel.send_unless_gone(Failed(error=str(error) if known else f"{LOST}: {error!r}"))


def _prepare_spare(settings: WorkspaceSettings, backend: str) -> None:
    from .isolated.preparation import prepare_spare

    prepare_spare(settings, backend)
