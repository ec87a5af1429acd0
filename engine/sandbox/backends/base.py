"""Defines what a back end must do. Everything after init's handshake is the same on all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...config.settings import SandboxSettings
from ...model.mount import Mount
from ...model.trusted_exec import TrustedExecutables
from ...record.schema import PodPlacement
from ...util.errors import CrenelError
from ..home import SandboxHome, outermost_in_home
from ..transport import InitConnection

if TYPE_CHECKING:
    from ..copy_overlay import CopyOverlay
    from ..replica import Replica
    from ..zone_data import DataSet

type ImageJob = Callable[[Callable[[str], None]], str]
"""Pulls or builds an image, reports its progress, and returns its name. It can be pickled."""


class BackendUnavailable(CrenelError):
    """This back end does not work on this machine, though another may."""


class NotShared(CrenelError):
    """The back end does not see one of the host's folders. It can work with `replicates` set."""


class TrialRun(NamedTuple):
    """Says how `crenel doctor` can try a back end."""

    flags: Sequence[str] = ()
    subject: str = "a sandbox"
    within: Path | None = None
    """Where its workspace must lie."""
    python: Sequence[str] = ()
    """What starts Python in a sandbox that is not shown the host's files."""
    config: str = ""
    """Lines for its `config.yaml`."""
    env: Mapping[str, str] | None = None
    extra_seconds: float = 0
    """How much longer than a local sandbox it may take to start."""


class NoTrialRun(Exception):
    """The back end cannot be tried as things are. The arguments are the reason and its fix."""


class ImageDefaults(NamedTuple):
    """Says how an image starts and stops its command."""

    entrypoint: Sequence[str] = ()
    command: Sequence[str] = ()
    folder: Path | None = None
    user: str = ""
    stop_signal: str = "SIGTERM"
    volumes: Sequence[Path] = ()
    exposed: Sequence[str] = ()
    """What `EXPOSE` names, such as `5432/tcp`."""


class Backend(ABC):
    image: str | None = None
    """Without one, the sandbox shows the host's own system. An `ImageJob`'s result goes here."""
    image_id: str | None = None
    environment: Mapping[str, str]
    """What the command's environment starts from."""
    defaults = ImageDefaults()
    mounts: Sequence[Mount] = ()
    """The host's folders that this back end shows, besides those that every sandbox has."""
    files: Mapping[Path, str] = {}
    """The texts that it shows in place of files in those folders."""
    root: Path | None = None
    """The folder of the host that is the sandbox's `/`, if there is one."""
    may_cache_files = False
    """Whether it may go on showing a mounted file as it first saw it, as a VM does."""
    overlay: "CopyOverlay | None" = None
    """What to mount in the place of an isolated run's copy. The caller sets it before `start`."""
    replicates = False
    """Whether the sandbox shares no disk with the host, so that its files must be sent to it."""
    credential_files: Sequence[Path] = ()
    """Those with which such a back end logs in. No mount shows them to the sandbox."""
    replica: "Replica"
    """What such a back end mounts, and fills in `connect`. The caller sets it before `start`."""
    volumes: Sequence[Path] = ()
    """The places of a zone's volumes, which init gives to a command that runs as the user."""

    def __init__(
        self, settings: SandboxSettings, run_id: str, progress: Callable[[str], None]
    ) -> None:
        self._settings, self._run_id, self._progress = settings, run_id, progress
        self._trusted = TrustedExecutables(settings.writable)

    def image_job(self) -> ImageJob | None:
        """Returns the slow part of `prepare`, if there is one, for another process to do first."""
        return None

    def keep_data(self, data: "DataSet") -> list[Mount]:
        """Arranges for a zone's data to last, and returns the mounts that this takes."""
        return data.mounts(self._settings.data)

    @abstractmethod
    def prepare(self) -> None:
        """Finds the program, engine or image that it needs, and sets the attributes above."""

    @abstractmethod
    def start(self, init: list[str], mounts: list[Mount], live: Path, home: SandboxHome) -> None:
        """Begins to start init as PID 1, with loopback only. `live` is its own live folder.

        It reserves the places in `home` by which `~` leads to the mounts below the host's home.
        """

    def _link_in_home(self, home: SandboxHome) -> None:
        """Makes `~` lead to the user's mounts by links, for a home away from the host's path."""
        settings = self._settings
        workspace = settings.project.workspace
        targets = [*settings.files, *settings.data, *(mount.target for mount in settings.mounts)]
        targets += [workspace] if settings.workspace != "none" else []
        home.reserve({at: "link" for at in outermost_in_home(targets) if at != workspace})

    @abstractmethod
    def connect(self) -> InitConnection:
        """Waits for init's handshake."""

    def stop(self) -> None:
        """Ends the command at once. What the last transfer of a replica needs stays."""
        self.remove()

    def placement(self) -> PodPlacement | None:
        """Returns where the sandbox runs, if that is in a cluster."""
        return None

    @abstractmethod
    def remove(self) -> None:
        """Ends the sandbox, at whatever stage it is."""

    @staticmethod
    def remove_orphans(run_id: str) -> None:
        """Removes what a killed supervisor left. Raises CrenelError if it must be tried again."""
        return

    @staticmethod
    def trial_run() -> TrialRun:
        """May raise NoTrialRun, or CrenelError if the back end is seen not to work."""
        return TrialRun()
