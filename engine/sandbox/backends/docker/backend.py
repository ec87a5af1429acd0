"""Runs a sandbox as a container with no network, reached directly or through the relay."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from docker.errors import APIError, DockerException
from requests import RequestException

from ....model import guest_paths
from ....model.mount import Mount
from ....util import paths
from ....util.errors import CrenelError
from ...home import SandboxHome
from ...host_python import belongs_to_init
from ...transport import HandshakeError, InitConnection
from ...zone_layout import host_name, zone_name
from .. import image_config
from ..base import Backend, ImageJob, NoTrialRun, TrialRun
from . import checks, engine, images
from .attached import attach
from .direct import CHANNEL, DirectRoute, bind
from .engine import LABEL, ZONE_LABEL, explained, find_engine
from .host_config import host_config

if TYPE_CHECKING:
    from ...zone_data import DataSet
    from .files_volume import FilesVolume
    from .relayed import RelayedRoute

# Any user may listen on any port, and `localhost` includes ::1.
_SYSCTLS = ("net.ipv4.ip_unprivileged_port_start", "net.ipv6.conf.lo.disable_ipv6")
# How a runtime complains of the second, on a kernel without IPv6.
_NO_IPV6 = re.compile(r"net[./]ipv6[./]conf")
# Seconds. A paused engine never answers, and one that is only slow goes on without a listener.
REMOVE_TIMEOUT = 10
_NO_START = "the container does not start"


class Docker(Backend):
    may_cache_files = True
    _container: str | None = None
    _route: "DirectRoute | RelayedRoute | None" = None
    _data: "DataSet | None" = None
    _volume: "FilesVolume | None" = None

    @cached_property
    def _engine(self) -> tuple[Any, bool]:
        return find_engine(self._trusted)

    def image_job(self) -> ImageJob | None:
        with explained(images.NO_IMAGE):
            if images.is_ready(self._engine[0], self._settings):
                return None
        return partial(images.obtain_apart, self._settings, self._trusted)

    def prepare(self) -> None:
        self._api, self._may_be_local = self._engine
        self._zone = zone = zone_name(self._settings)
        self._labels = {LABEL: self._run_id} | ({ZONE_LABEL: zone} if zone else {})
        sent = "sent" * self.replicates  # The engine may still be removing a first attempt.
        stem = "-".join(filter(None, ("crenel", self._run_id[:12], zone, sent)))
        self._names = (f"{stem}-{attempt}" for attempt in count(1))
        self._filled = False
        self._sysctls = [name for name in _SYSCTLS if not self._may_be_local or _has_sysctl(name)]
        self._why_relayed = "this engine runs another kernel"
        with explained(images.NO_IMAGE):
            if self.image:
                found = self._api.inspect_image(self.image)
            else:
                self.image, found = images.obtain(
                    self._api, self._settings, self._trusted, self._progress
                )
        self.image_id = found["Id"]
        self.environment = image_config.environment(found["Config"] or {})
        self.defaults = image_config.defaults(found["Config"] or {})

    def keep_data(self, data: "DataSet") -> list[Mount]:
        self._data = data
        return []

    def start(self, init: list[str], mounts: list[Mount], live: Path, home: SandboxHome) -> None:
        self._link_in_home(home)
        python = [mount for mount in mounts if belongs_to_init(mount.target)]
        self._shared = [mount for mount in mounts if mount not in python]
        self._python = init[: init.index("-c")]
        self._direct = partial(DirectRoute, init, python, live)
        self._lasting = self._zone_volumes() if self._zone else []
        if self.overlay:
            from .overlay_volume import layers_in_the_way

            layers = layers_in_the_way(self.overlay, self._settings.project.workspace, self._shared)
            self.overlay.copy_whole(layers, "Docker cannot mount a part of an overlay")
        if self._may_be_local and not self.replicates:
            return self._try(self._direct())
        # Tells the orphan clean-up that there may be a container.
        (live / CHANNEL.name).touch()
        return self._start_helper(live) if self.replicates else self._try(self._relay())

    def connect(self) -> InitConnection:
        if self._volume and not self._route:
            self._shared = self._volume.fill(self.replica)
            self._try(self._relay())
        assert self._route
        self._starter.shutdown()
        with explained(_NO_START):
            try:
                self._started.result()
            except APIError as refusal:
                self._try(self._next_route(str(refusal.explanation), exited=False))
                return self.connect()
        try:
            connection = self._route.handshake()
        except HandshakeError as failure:
            self._try(self._next_route(str(failure) or "it gave no answer", exited=True))
            return self.connect()
        if not self.replicates:
            same_kernel = not connection.relayed
            checks.check_mounts(connection.channel, self._binds(), same_kernel=same_kernel)
        checks.check_limits(connection.channel, self._settings)
        return connection

    def stop(self) -> None:
        if self._route:
            self._route.close()
        self._remove_container(self._container)
        self._container = None

    def remove(self) -> None:
        self.stop()
        if self._volume:
            self._volume.close()
            self._remove_container(self._volume.container)
            self._volume = None

    @staticmethod
    def remove_orphans(run_id: str) -> None:
        engine.remove_containers(run_id)

    @staticmethod
    def trial_run() -> TrialRun:
        """Takes any local image, since none of it runs. Naming its id rules out a pull."""
        if not (image := engine.smallest_image()):
            why = "the engine answers but has no image, and doctor pulls none"
            raise NoTrialRun(why, f"docker pull {images.DEFAULT_IMAGE}")
        # An engine in a VM must see the state folder, and need not see /tmp.
        within = paths.nearest_writable(paths.state_dir())
        return TrialRun([f"--image={image[0]}"], f"a container of {image[1]}", within)

    def _remove_container(self, container: str | None) -> None:
        """Asks for what the engine also does by itself, as soon as the container has ended."""
        if container:
            timeout, self._api.timeout = self._api.timeout, REMOVE_TIMEOUT
            with suppress(DockerException, RequestException):
                self._api.remove_container(container, force=True, v=True)
            self._api.timeout = timeout

    def _start_helper(self, live: Path) -> None:
        from .files_volume import FilesVolume
        from .relayed import obtain_image

        self._volume, self._why_relayed = FilesVolume(), "this engine shares no folders"
        with explained("the helper container does not start"):
            wanted = self._settings.relay_image
            image = obtain_image(self._api, wanted, self._trusted, self._progress)
            self._volume.start(self._api, image, f"{next(self._names)}-files", self._labels, live)

    def _zone_volumes(self) -> list[Any]:
        """Lists a zone's volumes in `volumes`, and returns the mounts of those that last."""
        from . import zone_volumes

        asked, bound = self._settings.data, {mount.target for mount in self._shared}
        self.volumes = sorted({*asked, *self.defaults.volumes} - bound)
        zone_volumes.make_mount_points(self.volumes, self._settings.mounts, self._shared)
        if not self._data:
            return []
        self._labels[zone_volumes.DATA_LABEL] = self._data.key
        with explained(_NO_START):
            zone_volumes.remove_former_users(self._api, self._data)
        return zone_volumes.lasting_volumes(self._data, asked, self.volumes)

    def _relay(self) -> "RelayedRoute":
        from .relayed import RelayedRoute

        if self.overlay:
            self.overlay.refused(self._why_relayed)
        return RelayedRoute(self._settings.relay_image, self._python)

    def _try(self, route: "DirectRoute | RelayedRoute") -> None:
        self._route = route
        with explained(_NO_START):
            try:
                self._start_container(route)
            except APIError as refusal:
                self._try(self._next_route(str(refusal.explanation), exited=False))

    def _next_route(self, complaint: str, *, exited: bool) -> "DirectRoute | RelayedRoute":
        """Returns a route that may work after this failure. Raises if none will."""
        self.stop()
        assert self._route
        if not self.replicates and (missing := checks.missing_mount(complaint, self._shared)):
            raise missing
        if self.overlay and not exited and "upperdir=" in complaint:
            self.overlay.refused(complaint.rpartition(": ")[2])
            return self._direct()
        own = [mount[part] for mount in self._route.mounts for part in ("Source", "Target")]
        if not self._route.relayed and (exited or any(path in complaint for path in own)):
            self._why_relayed = f"the direct route failed ({complaint.splitlines()[-1]})"
            return self._relay()
        if self._route.relayed and _SYSCTLS[1] in self._sysctls and _NO_IPV6.search(complaint):
            self._sysctls.pop()
            return self._relay()
        if self._filled or str(guest_paths.HOST) not in complaint:
            raise CrenelError(f"{_NO_START}: {complaint}")
        self._filled = True
        self._progress(f"{self._why_relayed}, so the relay is being prepared, which is needed once")
        route = self._relay()
        with explained("cannot prepare the relay"):
            route.fill_volume(self._api, self._labels, self._trusted, self._progress)
        return route

    def _start_container(self, route: "DirectRoute | RelayedRoute") -> None:
        mounts = [*route.mounts, *map(bind, self._binds()), *self._lasting]
        if self.overlay:
            from .overlay_volume import volume

            mounts.append(volume(self.overlay, self._settings.project.workspace, self._labels))
        self._container = container = self._api.create_container(
            self.image_id,
            name=next(self._names),
            entrypoint=route.command[:-1],
            command=route.command[-1:],
            user="0:0",
            working_dir="/",
            hostname=host_name(self._settings),
            # With the mode `none`, this only skips the engine's network hook: half of its start.
            network_disabled=True,
            labels=self._labels,
            # The engine closes this stdin when its one client leaves.
            stdin_open=route.relayed,
            # Neither the image's health check nor its loader settings may run as init does.
            healthcheck={"test": ["NONE"]},
            environment={"LD_PRELOAD": "", "LD_AUDIT": ""},
            use_config_proxy=False,
            host_config=host_config(self._api, self._settings, mounts, self._sysctls),
        )["Id"]
        route.attached(attach(self._api, container, stdin=route.relayed))
        # The engine takes long over this, and the supervisor has imports to do meanwhile.
        self._starter = ThreadPoolExecutor(1)
        self._started = self._starter.submit(self._start_in_engine, container)

    def _start_in_engine(self, container: str) -> None:
        self._api.start(container)
        if self.overlay:
            from .overlay_volume import hand_work_folder_over

            hand_work_folder_over(self._api, self.overlay, str(self.image_id), self._labels)

    def _binds(self) -> list[Mount]:
        """Returns the shared mounts, less the workspace if an overlay takes its place."""
        replaced = self._settings.project.workspace if self.overlay else None
        return [mount for mount in self._shared if mount.target != replaced]


def _has_sysctl(name: str) -> bool:
    return Path("/proc/sys", *name.split(".")).exists()


BACKEND = Docker
