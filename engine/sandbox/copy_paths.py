"""Finds in an isolated run's copy what the settings name by the paths of the user's folder."""

import os
from pathlib import Path
from typing import NamedTuple

from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.files import route


class WorkspacePaths(NamedTuple):
    top: Path
    """The user's folder, and so the workspace's path in the sandbox."""
    files: Path
    """The folder of the host that is mounted there. In a shared run, that is `top`."""

    @property
    def is_copy(self) -> bool:
        return self.files != self.top

    def on_disk(self, path: Path) -> Path:
        """Returns where the host keeps what the sandbox has at a path."""
        if self.is_copy and paths.is_within(path, self.top):
            return self.files / path.relative_to(self.top)
        return path

    def resolved(self, path: Path) -> Path | None:
        """Returns the file of the copy to which a path leads in the sandbox, if there is one."""
        found = route(path, lambda step: self.on_disk(Path(step)))[0]
        is_there = paths.is_within(found, self.top) and os.path.exists(self.on_disk(found))
        return self.on_disk(found) if is_there else None

    def from_copy(self, mount: Mount, way: Path) -> Mount:
        """Returns a mount with its source, which is at `way` in the user's folder, in the copy."""
        source = self.files / way
        # An earlier run in this copy may have put a link there.
        if not os.path.exists(source) or source.resolve() != source:
            raise CrenelError(
                f"{mount.source} cannot be mounted, since the run's private copy has no file or "
                "folder there"
            )
        return mount._replace(source=source)
