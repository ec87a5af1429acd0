"""Fits the overlay of an isolated run's copy to one sandbox, and does without it where it must."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from ..config.settings import SandboxSettings
from ..guest.channel import MessageChannel
from ..guest.protocol import FolderOpened, OpenFolder
from ..process.spawn import expect
from ..workspace.isolated.layers import availability, host_writes
from ..workspace.isolated.layers.overlay import Overlay
from ..workspace.isolated.layers.store import DependencyLayer
from . import fs_rules
from .copy_paths import WorkspacePaths
from .mount_checks import relative_to
from .zone_layout import host_folders


class _LayeredPaths(WorkspacePaths):
    """Finds what lies in a shared folder in its layer, and all else in the copy."""

    layers: Collection[DependencyLayer] = ()

    def on_disk(self, path: Path) -> Path:
        for layer in self.layers:
            if f"{path}/".startswith(f"{self.top}/{layer.path}/"):
                return Path(f"{layer.root}{str(path)[len(str(self.top)) :]}")
        return super().on_disk(path)


class CopyOverlay(Overlay):
    """Is what a back end mounts in the place of the copy. It is false if it has no layers."""

    def __init__(self, upper: Path, backend: str, progress: Callable[[str], None]) -> None:
        super().__init__(upper)
        self._backend, self._progress = backend, progress

    def __bool__(self) -> bool:
        return bool(self.layers)

    def copy_what_is_named(self, settings: SandboxSettings) -> None:
        """Copies the layers in which the user mounts something, or a rule denies something.

        The mounts are planned from the copy's own files.
        """
        view = _LayeredPaths(settings.project.workspace, self.upper)
        view.layers = self.layers
        rules = fs_rules.denials(settings, "fs") if self.layers else ()
        named = [path for rule in rules for path in fs_rules.with_copies(rule, (), view)]
        named += (view.on_disk(mount.source) for mount in settings.mounts)
        above = {folder for path in named for folder in path.parents}
        layers = [layer for layer in self.layers if layer.root / layer.path in above]
        self.copy_whole(layers, "a mount or an `fs deny` rule names a path there")

    def copy_what_zones_see(self, zones: Iterable[SandboxSettings]) -> None:
        """Copies the layers that a zone would lack, since an overlay is mounted only once.

        A write to the copy past the overlay is not seen through it, so that rules out every layer.
        """
        for zone in zones:
            for mount in host_folders(zone):
                if way := relative_to(zone.project.workspace, mount.source):
                    layers = self.layers_near(self.upper / way) if mount.read_only else self.layers
                    self.copy_whole(layers, f"the zone {zone.zone} has a view of the workspace")

    def offer_to_host(self, init: MessageChannel, workspace: Path) -> None:
        """Keeps the mount open for as long as the supervisor lives, for `undo` to write through.

        So too the run's end does not wait for the unmounting, which flushes the whole disk.
        """
        init.send(OpenFolder(path=str(workspace)))
        (mounted,) = expect(init, FolderOpened, "the sandbox ended while it was starting").fds
        host_writes.offer(self, mounted)

    def refused(self, reason: str) -> None:
        """Copies every layer, and has the back end's next runs start from plain copies."""
        availability.note_refusal(self._backend)
        self.copy_whole(self.layers, f"no overlay can be mounted ({reason})")

    def copy_whole(self, layers: Collection[DependencyLayer], why: str) -> None:
        """Gives the copy files of its own in the place of some layers."""
        if layers:
            from ..workspace.isolated.layers.flatten import flatten

            names = ", ".join(sorted(layer.path for layer in layers))
            self._progress(f"copying {names} whole, since {why}")
            flatten(self, layers)
