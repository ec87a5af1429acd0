"""Lists the back ends, and what can be known of each without loading it.

To add one, add a row here, and a folder of that name to `sandbox/backends`.
"""

import sys
from typing import NamedTuple


class BackendInfo(NamedTuple):
    name: str
    title: str
    runs_images: bool
    enforces_limits: bool
    linux_only: bool
    marker_file: str | None = None
    """If its sandbox can outlive a crash, the file in the live folder that says it was begun."""

    @property
    def runs_here(self) -> bool:
        return sys.platform == "linux" or not self.linux_only


BACKENDS = {
    backend.name: backend
    for backend in (  # In the order in which they are tried.
        BackendInfo(
            "bubblewrap", "bubblewrap", runs_images=False, enforces_limits=False, linux_only=True
        ),
        BackendInfo(
            "docker",
            "Docker",
            runs_images=True,
            enforces_limits=True,
            linux_only=False,
            marker_file="init.sock",
        ),
    )
}
