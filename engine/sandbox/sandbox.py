"""Takes a run's sandbox from the choice of a back end to the command's start."""

import os
import time
from collections.abc import Callable
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.settings import SandboxSettings
from ..guest.network import zone_addresses
from ..guest.protocol import LaunchCommand, Launched, Terminal
from ..model import guest_paths
from ..model.backends import LOCAL_BACKENDS
from ..process.spawn import expect
from ..util.errors import CrenelError, error_context
from ..workspace.monitor_process import GitMounts, written_folder
from . import (
    backends,
    fs_rules,
    mount_plan,
    nss_truststore,
    own_settings,
    zone_layout,
)
from .backends.base import Backend, BackendUnavailable, NotShared
from .case_aliases import CaseAliasMounts
from .copy_paths import WorkspacePaths
from .environment import environment, proxy_variables
from .failed_lookups import FailedLookups, make_folders
from .home import SandboxHome
from .host_python import init_command
from .mount_checks import check_data
from .own_files import OwnFiles

if TYPE_CHECKING:
    from ..workspace.messages import SendTrees
    from ..workspace.replicated.home import RunHome
    from .zone_data import DataSet


class Sandbox:
    """Comes up in steps, so that the supervisor does its own set-up while init starts.

    They are `start`, `connect` and `launch`. The first two move on to the next back end if one
    turns out not to work. `group.py` takes a run with zones through those two.
    """

    def __init__(
        self,
        settings: SandboxSettings,
        run_id: str,
        progress: Callable[[str], None],
        git: Callable[[], GitMounts],
        authority: Callable[[], bytes],
        send_trees: "Callable[[SendTrees], None]",
    ) -> None:
        """`git` and `authority` wait for the private git directories and the run's certificate.

        `send_trees` has the monitor send the files of a sandbox that shares no disk with the host.
        """
        self.began = self._launched_at = time.time()
        self.settings, self._run_id = settings, run_id
        self.zone = zone = zone_layout.zone_name(settings)
        self.say: Callable[[str], None] = (
            (lambda text: progress(f"{zone}: {text}")) if zone else progress
        )
        self.notes: list[str] = []
        """Lines for the banner."""
        self._git, self._authority = cache(git), authority
        self._send_trees = send_trees
        self._live = zone_layout.live_folder(settings, run_id)
        self._candidates = backends.candidates(settings)
        self._failed: list[str] = []
        os.umask(umask := os.umask(0o077))
        self._umask = umask
        # Init makes this socket, in the one folder that is writable whatever the image.
        self._agent = {"SSH_AUTH_SOCK": f"/dev/shm/ssh-agent-{run_id}"} if settings.ssh else {}
        self._paths = WorkspacePaths(settings.project.workspace, written_folder(settings, run_id))
        kept_in = self._live
        if settings.fresh_home and settings.isolate and not zone:  # It is kept for `crenel resume`.
            from ..workspace.isolated.copies import fresh_homes_dir

            kept_in = fresh_homes_dir() / (settings.home_id or run_id)
        self.home = kept_in / "home" if settings.fresh_home or zone else settings.project.home
        self.has_own_home = False
        """Whether `home` is a copy for this run alone, which is merged back at its end."""
        self._home = SandboxHome(self.home, self.say)
        self._files = OwnFiles(settings, self._live, self._home)
        self._data: DataSet | None = None
        if zone_layout.is_service_image(settings) and not zone_layout.runs_as_image_user(settings):
            why = "it can write your files. If it need not, make its workspace and mounts `ro`"
            if settings.is_remote:
                why = "Kubernetes does not tell who that is. To choose, give it `user: UID:GID`"
            self.notes.append(f"zone {zone} runs as you, not as its image's user, since {why}")
        self.backend = self._new_backend()

    @property
    def backend_name(self) -> str:
        return self._candidates[0].name

    @property
    def stop_signal(self) -> str:
        return "SIGTERM" if self.settings.stdio else self.backend.defaults.stop_signal

    def start(self) -> None:
        """Begins to start init, and returns without waiting for it."""
        try:
            self._start()
        except BackendUnavailable as error:
            self._try_next(error)
        except NotShared as error:
            self._start_replicated(error)

    def connect(self) -> None:
        """Waits until init is ready for the command."""
        if not self.backend.may_cache_files:
            self._complete_files()
        try:
            self._connect()
        except BackendUnavailable as error:
            self._try_next(error)
            self.connect()
        except NotShared as error:
            self._start_replicated(error)
            self.connect()

    def launch(self, terminal: Terminal | None) -> None:
        """Asks init to start the command. `wait_for_launch` takes the answer."""
        settings, image_user = self.settings, None
        if zone_layout.runs_as_image_user(settings):
            image_user = settings.user or self.backend.defaults.user
        os.umask(0o077)
        zones = settings.policy.zones
        request = LaunchCommand(
            argv=[] if settings.stdio else self.command,
            env=self.environment,
            proxy_env=proxy_variables(self.environment),
            cwd=str(self.cwd),
            umask=self._umask if image_user is None else 0o022,
            uid=os.getuid(),
            gid=os.getgid(),
            groups=[] if self.init.relayed else os.getgroups(),
            users_file=str(guest_paths.AUTHORITY),
            image_user=image_user,
            volumes=[*map(str, self.backend.volumes)],
            memory_limited=bool(self.settings.memory),
            terminal=terminal,
            agent_socket=self._agent.get("SSH_AUTH_SOCK"),
            tracing=fs_rules.tracing(self.settings, shows_host=not self.backend.image),
            zone_ports={at: [*zones[name]] for name, at in zone_addresses(zones).items()},
        )
        self._launched_at = time.time()
        self.init.channel.send(request)

    def wait_for_launch(self) -> Launched:
        """Returns init's answer, and leaves in `environment` what the command was started with."""
        with error_context("the sandbox cannot start the command"):
            launched = expect(self.init.channel, Launched, "it ended while it was starting")
        if not launched.captures:
            self.environment |= proxy_variables(self.environment)
        return launched

    def failed_lookups(self, *, everywhere: bool) -> list[Path]:
        """Returns the host's paths that the command looked for, and that it is not shown.

        Unless `everywhere`, it looks only in the home and in the folders around the workspace.
        """
        home, around = guest_paths.host_home(), self.settings.project.workspace.parents
        tops = {home: self.home} | ({Path("/"): root} if (root := self.backend.root) else {})
        return self._lookups(tops).find(
            lambda folder: everywhere or folder in around or home in folder.parents
        )

    def settings_of_its_own(self) -> list[Path]:
        """Returns the user's folders of settings in whose place the command has used its own."""
        shown = [mount.target for mount in self.mounts]
        return own_settings.in_use(self.home, shown, self._launched_at)

    def _try_next(self, error: BackendUnavailable) -> None:
        self.backend.remove()
        failed = self._candidates.pop(0)
        if self._candidates:
            self._failed.append(failed.title)
            self.say(f"{error}\nTrying {self._candidates[0].title} instead")
            self.backend = self._new_backend()
            return self.start()
        if self._failed:
            besides = " and ".join(self._failed)
            raise CrenelError(f"no back end works, so nothing was run. Besides {besides}, {error}")
        later = [*dropwhile(lambda name: name != failed.name, LOCAL_BACKENDS)][1:]
        raise CrenelError(f"{error}\nOr use --backend {later[0]}" if later else str(error))

    def _start_replicated(self, error: NotShared) -> None:
        """Starts again and sends the files, since the back end has turned out not to see them."""
        self.backend.remove()
        if not (self.settings.isolate or self.zone):
            raise CrenelError(
                f"{error}, so nothing was run. Add --isolate to send it a copy, or share that "
                "folder with the engine's VM or machine, at the same path"
            )
        self.notes.append(f"{error}, so the sandbox's files are sent to it")
        self.backend = self._new_backend()
        self.backend.replicates = True
        self.start()

    def _start(self) -> None:
        settings, backend = self.settings, self.backend
        if backend.replicates:
            from . import replica_plan

            replica_plan.check(settings)
        backend.prepare()
        self.command = zone_layout.command_line(settings, backend.defaults)
        if not self.command:
            fix = "Give it a `command`" if self.zone else "Try `crenel run -- COMMAND`"
            raise CrenelError(f"no command was given. {fix}")
        self._init_command, own = init_command()
        run_home = None
        if settings.isolate and not self.zone:
            self._git()  # Only then is the copy in its place.
            self._fit_overlay()
            run_home = self._take_own_home()
        files = self._files
        own += files.prepare(backend)
        if self.zone and settings.data:
            self._data = self._data or self._claim_data(self.zone)
            own += backend.keep_data(self._data)
        self._place_command()
        self.mounts = mount_plan.plan(
            settings, backend.mounts, own, self._live, self._git(), self._paths
        )
        if backend.may_cache_files:
            self._complete_files()
        if backend.replicates:
            self._plan_replica()
        # A volume's file system tells upper from lower case, whatever the host's does.
        self._aliases = CaseAliasMounts([] if backend.replicates else self.mounts, self._git())
        backend.start(
            self._init_command, self._aliases.mounts() or self.mounts, self._live, self._home
        )
        nss_truststore.register(self._home)
        make_folders(self.home, own_settings.SHARED_FOLDERS)
        self._home.if_alone(self._lookups({guest_paths.host_home(): self.home}).forget)
        if run_home:
            run_home.begin()

    def _fit_overlay(self) -> None:
        from .copy_overlay import CopyOverlay

        overlay = CopyOverlay(self._paths.files, self.backend_name, self.say)
        if not self.backend.replicates:
            overlay.copy_what_is_named(self.settings)
            overlay.copy_what_zones_see(self.settings.zones)
            self.backend.overlay = overlay
        elif overlay:
            overlay.refused("the sandbox's files are sent to it")

    def _take_own_home(self) -> "RunHome | None":
        """Gives a run a copy of its home, if that is sent away or must have a kept database."""
        from ..workspace.isolated.copies import kept_databases

        settings, home_id = self.settings, self.settings.home_id
        if not (self.backend.replicates or (home_id and kept_databases(home_id).exists())):
            return None
        from ..workspace.replicated.home import RunHome
        from .replica_plan import denied_in_home

        run_home, lasting = RunHome(self._run_id), self._home.lasting
        self._home.leave()
        self.notes += run_home.fill(lasting, home_id or self._run_id, denied_in_home(settings))
        self.home, self.has_own_home = run_home.files, True
        self._home = SandboxHome(self.home, self.say, lasting)
        self._files = OwnFiles(settings, self._live, self._home)
        return run_home

    def _plan_replica(self) -> None:
        from .replica_plan import ReplicaPlan

        git_dirs, credentials = self._git().git_dirs, self.backend.credential_files
        plan = ReplicaPlan(
            self.settings, self.mounts, self._live, self._paths, git_dirs, credentials
        )
        self.mounts, self.backend.replica = plan.mounts, plan.replica(self._home, self._send_trees)
        self.notes += plan.notes

    def _claim_data(self, zone: str) -> "DataSet":
        from .zone_data import claim

        check_data(self.settings.data, zone_layout.host_folders(self.settings))
        data = claim(self.settings.project, zone, self._run_id, self.settings.resumes)
        if data.number > 1:
            self.notes.append(
                f"zone {zone} has set {data.number} of its data, since runs at the same time "
                "cannot share one; list → crenel data"
            )
        return data

    def _place_command(self) -> None:
        """Sets the command's folder and variables, from what is known of its image so far."""
        settings, backend, files = self.settings, self.backend, self._files
        self.cwd = zone_layout.working_folder(settings, backend.defaults, files.home_inside)
        chosen = {**files.time_zone(backend), **self._agent, **settings.env}
        base = {**backend.environment, **files.defaults}
        self.environment = environment(base, chosen, self._run_id, files.home_inside)

    def _lookups(self, tops: dict[Path, Path]) -> FailedLookups:
        return FailedLookups(tops, (mount.target for mount in self.mounts))

    def _new_backend(self) -> Backend:
        return backends.load(self.backend_name)(self.settings, self._run_id, self.say)

    def _complete_files(self) -> None:
        self._files.complete(self._authority(), self._git().config)

    def _connect(self) -> None:
        self.init = self.backend.connect()
        if self.settings.is_remote:  # Only the running container tells of its image.
            self._place_command()
        if self._aliases.mask_open_aliases(self.init.channel, mount_plan.empty_folder(self._live)):
            self.backend.remove()
            overlay, self.backend = self.backend.overlay, self._new_backend()
            self.backend.prepare()
            self.backend.overlay = overlay
            if self._data:
                self.backend.keep_data(self._data)
            self.backend.start(self._init_command, self._aliases.mounts(), self._live, self._home)
            self.init = self.backend.connect()
        self._aliases.check(self.init.channel, self.say)
        if self.backend.overlay:
            self.backend.overlay.offer_to_host(self.init.channel, self._paths.top)
