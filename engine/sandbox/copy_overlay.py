"""Fits the overlay of an isolated run's copy to one sandbox, and does without it where it must."""

from collections.abc import Callable, Collection
from pathlib import Path

from ..guest.channel import MessageChannel
from ..guest.protocol import FolderOpened, OpenFolder
from ..process.spawn import expect
from ..workspace.isolated.layers import availability, host_writes
from ..workspace.isolated.layers.overlay import Overlay
from ..workspace.isolated.layers.store import DependencyLayer


class CopyOverlay(Overlay):
    """Is what a back end mounts in the place of the copy. It is false if it has no layers."""

    def __init__(self, upper: Path, backend: str, progress: Callable[[str], None]) -> None:
        super().__init__(upper)
        self._backend, self._progress = backend, progress

    def __bool__(self) -> bool:
        return bool(self.layers)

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
