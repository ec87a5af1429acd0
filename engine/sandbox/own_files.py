"""Gathers what Crenel itself puts into one sandbox: the generated files, and the home."""

import hashlib
import os
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from . import generated_files, java_truststore, package_stores, zone_layout
from .backends.base import Backend
from .home import SandboxHome, path_inside
from .time_zone import host_zone


class OwnFiles:
    home_inside: Path | None
    """It is None where the command has its image's user, and so that user's home."""
    defaults: dict[str, str]
    """The variables that lead to these files."""

    def __init__(self, settings: SandboxSettings, live: Path, home: SandboxHome) -> None:
        self._settings, self._folder, self._home = settings, live / "shared", home
        self._git_helpers = "".join(grant.git_config for grant in settings.grants)
        self._git_helpers += settings.git_urls

    def prepare(self, backend: Backend) -> list[Mount]:
        """Writes what is known at once, sets the attributes, and returns the mounts."""
        settings, folder, has_image = self._settings, self._folder, bool(backend.image)
        shown = (*backend.mounts, *settings.mounts)
        lasting = (Mount(at, at, read_only=False) for at in settings.data)
        self._home.path = path_inside((*shown, *lasting), has_image=has_image)
        self.home_inside = None if zone_layout.runs_as_image_user(settings) else self._home.path
        java_stores = java_truststore.store_places(backend, settings)
        mounts = generated_files.prepare(folder, self._texts(backend), java_stores)
        mounts += generated_files.added_trust(folder, shown, has_image)
        paths.make_private(self._home.folder)
        self.defaults = {}
        self._time_zone: dict[str, str] = {}
        if not self.home_inside:
            return mounts
        if has_image and _takes_host_zone(backend):
            self._time_zone, time_zone = host_zone(folder)
            mounts += time_zone
        self.defaults, stores = package_stores.prepare(settings, self._home, backend.mounts)
        return [*mounts, *stores, Mount(self._home.folder, guest_paths.HOME, read_only=False)]

    def time_zone(self, backend: Backend) -> dict[str, str]:
        """Returns any `TZ` that is to go over the terminal's."""
        return self._time_zone if _takes_host_zone(backend) else {}

    def complete(self, authority: bytes, git_config: str) -> None:
        """Writes the files that need the run's certificate or the user's git settings."""
        settings = self._settings
        users = git_config if settings.workspace != "none" else ""
        generated_files.complete(self._folder, authority, users + self._git_helpers)
        if not self.home_inside:
            generated_files.open_to_all(self._folder)

    def _texts(self, backend: Backend) -> dict[Path, str]:
        settings = self._settings
        files = generated_files.name_files(zone_layout.host_name(settings))
        if self.home_inside:
            files |= generated_files.user_files(self.home_inside, bool(backend.image))
        # What the user mounts there is shown as it is.
        given = {mount.target for mount in zone_layout.host_folders(settings)}
        files |= {at: text for at, text in backend.files.items() if given.isdisjoint(at.parents)}
        # The same for all runs that share a home, and unrelated to the host's.
        machine_id = hashlib.sha256(bytes(self._home.lasting)).hexdigest()[:32]
        files |= {Path("/etc/machine-id"): f"{machine_id}\n", **settings.files}
        if self._git_helpers and not backend.image:
            # Git reads this one under `env -i` too. An image has its own, which must stay.
            files[Path("/etc/gitconfig")] = self._git_helpers
        return files


def _takes_host_zone(backend: Backend) -> bool:
    return "TZ" in os.environ or "TZ" not in backend.environment
