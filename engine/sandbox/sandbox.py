"""Takes a run's sandbox from the choice of a back end to the command's start."""

import hashlib
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ..config.settings import SandboxSettings
from ..guest.protocol import LaunchCommand, Launched, Terminal
from ..model import guest_paths
from ..model.backends import BACKENDS
from ..model.mount import Mount
from ..process.spawn import expect
from ..util import paths
from ..util.errors import CrenelError, error_context
from ..workspace.monitor_process import GitMounts, written_folder
from . import (
    backends,
    fs_rules,
    generated_files,
    java_truststore,
    mount_plan,
    nss_truststore,
    own_settings,
    package_stores,
)
from .backends.base import Backend, BackendUnavailable
from .case_aliases import CaseAliasMounts
from .copy_paths import WorkspacePaths
from .environment import environment, proxy_variables
from .failed_lookups import FailedLookups, make_folders
from .home import SandboxHome, path_inside
from .host_python import init_command
from .time_zone import host_zone


class Sandbox:
    """Comes up in steps, so that the supervisor does its own set-up while init starts.

    They are `start`, `connect` and `launch`. The first two move on to the next back end if one
    turns out not to work.
    """

    def __init__(
        self,
        settings: SandboxSettings,
        run_id: str,
        progress: Callable[[str], None],
        git: Callable[[], GitMounts],
        authority: Callable[[], bytes],
    ) -> None:
        """`git` and `authority` wait for the private git directories and the run's certificate."""
        self.began = self._launched_at = time.time()
        self._settings, self._run_id, self._progress = settings, run_id, progress
        self._git, self._authority = cache(git), authority
        self._live = paths.live_dir(run_id)
        self._candidates = backends.candidates(settings)
        self._failed: list[str] = []
        self._git_helpers = "".join(grant.git_config for grant in settings.grants)
        self._git_helpers += settings.git_urls
        # Init makes this socket, in the one folder that is writable whatever the image.
        self._agent = {"SSH_AUTH_SOCK": f"/dev/shm/ssh-agent-{run_id}"} if settings.ssh else {}
        self._paths = WorkspacePaths(settings.project.workspace, written_folder(settings, run_id))
        kept_in = self._live
        if settings.fresh_home and settings.isolate:  # It is kept for `crenel resume`.
            from ..workspace.isolated.copies import fresh_homes_dir

            kept_in = fresh_homes_dir() / (settings.home_id or run_id)
        self.home = kept_in / "home" if settings.fresh_home else settings.project.home
        self._home = SandboxHome(self.home, progress)
        self.backend = self._new_backend()

    @property
    def backend_name(self) -> str:
        return self._candidates[0].name

    def start(self) -> None:
        """Begins to start init, and returns without waiting for it."""
        try:
            self._start()
        except BackendUnavailable as error:
            self._try_next(error)

    def connect(self) -> None:
        """Waits until init is ready for the command."""
        if not self.backend.may_cache_files:
            self._complete_files()
        try:
            self._connect()
        except BackendUnavailable as error:
            self._try_next(error)
            self.connect()

    def launch(self, terminal: Terminal | None) -> Launched:
        """Starts the command, and leaves in `environment` what it was started with."""
        request = LaunchCommand(
            argv=self.command,
            env=self.environment,
            proxy_env=proxy_variables(self.environment),
            cwd=str(self._settings.project.workspace),
            umask=os.umask(0o077),
            uid=os.getuid(),
            gid=os.getgid(),
            groups=[] if self.init.relayed else os.getgroups(),
            users_file=str(guest_paths.AUTHORITY),
            memory_limited=bool(self._settings.memory),
            terminal=terminal,
            agent_socket=self._agent.get("SSH_AUTH_SOCK"),
            tracing=fs_rules.tracing(self._settings, shows_host=not self.backend.image),
        )
        self._launched_at = time.time()
        self.init.channel.send(request)
        with error_context("the sandbox cannot start the command"):
            launched = expect(self.init.channel, Launched, "it ended while it was starting")
        if not launched.captures:
            self.environment |= request.proxy_env
        return launched

    def failed_lookups(self) -> list[Path]:
        """Returns the host's paths that the command looked for, and that it is not shown."""
        tops = {guest_paths.host_home(): self.home}
        return self._lookups(
            tops | ({Path("/"): root} if (root := self.backend.root) else {})
        ).find()

    def settings_of_its_own(self) -> list[Path]:
        """Returns the user's folders of settings in whose place the command has used its own."""
        shown = [mount.target for mount in self.mounts]
        return own_settings.in_use(self.home, shown, self._launched_at)

    def _try_next(self, error: BackendUnavailable) -> None:
        self.backend.remove()
        failed = self._candidates.pop(0)
        if self._candidates:
            self._failed.append(failed.title)
            self._progress(f"{error}\nTrying {self._candidates[0].title} instead")
            self.backend = self._new_backend()
            return self.start()
        if self._failed:
            besides = " and ".join(self._failed)
            raise CrenelError(f"no back end works, so nothing was run. Besides {besides}, {error}")
        later = [*BACKENDS][[*BACKENDS].index(failed.name) + 1 :]
        raise CrenelError(f"{error}\nOr use --backend {later[0]}" if later else str(error))

    def _start(self) -> None:
        settings, backend = self._settings, self.backend
        backend.prepare()
        self.command = list(settings.command or backend.default_command)
        if not self.command:
            raise CrenelError("no command was given. Try `crenel run -- COMMAND`")
        shown = (*backend.mounts, *settings.mounts)
        self._home.path = home = path_inside(shown, has_image=bool(backend.image))
        self._init_command, own = init_command()
        # The same for all runs of a project, and unrelated to the host's.
        machine_id = hashlib.sha256(bytes(self.home)).hexdigest()[:32]
        files = {Path("/etc/machine-id"): f"{machine_id}\n", **settings.files}
        # What the user mounts there is shown as it is.
        given = {settings.project.workspace, *(mount.target for mount in settings.mounts)}
        files = {
            at: text for at, text in backend.files.items() if given.isdisjoint(at.parents)
        } | files
        if self._git_helpers and not backend.image:
            # Git reads this one under `env -i` too. An image has its own, which must stay.
            files[Path("/etc/gitconfig")] = self._git_helpers
        java_stores, has_image = (
            java_truststore.store_places(backend, settings),
            bool(backend.image),
        )
        own += generated_files.prepare(self._live / "shared", files, java_stores, home, has_image)
        own += generated_files.added_trust(self._live / "shared", shown, has_image)
        zone: dict[str, str] = {}
        if backend.image and ("TZ" in os.environ or "TZ" not in backend.environment):
            zone, zone_file = host_zone(self._live / "shared")
            own += zone_file
        if settings.isolate:
            from .copy_overlay import CopyOverlay

            self._git()  # Only then is the copy in its place.
            backend.overlay = CopyOverlay(self._paths.files, self.backend_name, self._progress)
            backend.overlay.copy_what_is_named(settings)
        paths.make_private(self.home)
        for_stores, stores = package_stores.prepare(settings, self._home, backend.mounts)
        own += stores
        chosen = {**zone, **self._agent, **settings.env}
        self.environment = environment(
            {**backend.environment, **for_stores}, chosen, self._run_id, home
        )
        own.append(Mount(self.home, guest_paths.HOME, read_only=False))
        self.mounts = mount_plan.plan(
            settings, backend.mounts, own, self._live, self._git(), self._paths
        )
        if backend.may_cache_files:
            self._complete_files()
        self._aliases = CaseAliasMounts(self.mounts, self._git())
        backend.start(self._init_command, self._aliases.mounts(), self._live, self._home)
        nss_truststore.register(self._home)
        make_folders(self.home, own_settings.SHARED_FOLDERS)
        self._home.if_alone(self._lookups({guest_paths.host_home(): self.home}).forget)

    def _lookups(self, tops: dict[Path, Path]) -> FailedLookups:
        return FailedLookups(tops, (mount.target for mount in self.mounts))

    def _new_backend(self) -> Backend:
        return backends.load(self.backend_name)(self._settings, self._run_id, self._progress)

    def _complete_files(self) -> None:
        git_config = self._git().config + self._git_helpers
        generated_files.complete(self._live / "shared", self._authority(), git_config)

    def _connect(self) -> None:
        self.init = self.backend.connect()
        if self._aliases.mask_open_aliases(self.init.channel, mount_plan.empty_folder(self._live)):
            self.backend.remove()
            overlay, self.backend = self.backend.overlay, self._new_backend()
            self.backend.prepare()
            self.backend.overlay = overlay
            self.backend.start(self._init_command, self._aliases.mounts(), self._live, self._home)
            self.init = self.backend.connect()
        self._aliases.check(self.init.channel, self._progress)
        if self.backend.overlay:
            self.backend.overlay.offer_to_host(self.init.channel, self._paths.top)
