"""Lists the back ends, and what can be known of each without loading it.

To add one, add a row here, and a folder of that name to `sandbox/backends`.
"""

import sys
from typing import NamedTuple


class BackendInfo(NamedTuple):
    name: str
    title: str
    runs_images: bool = False
    linux_only: bool = False
    marker: str | None = None
    """The file in the live folder which says that something was begun that can outlive a crash."""
    remote: bool = False
    """Whether the workspace is sent to a cluster. Such a back end is used only when it is named."""

    @property
    def runs_here(self) -> bool:
        return sys.platform == "linux" or not self.linux_only


# In the order in which they are tried.
_ALL = (
    BackendInfo("bubblewrap", "bubblewrap", linux_only=True, marker="cgroups"),
    BackendInfo("docker", "Docker", runs_images=True, marker="init.sock"),
    BackendInfo("kubernetes", "Kubernetes", runs_images=True, remote=True),
)
BACKENDS = {backend.name: backend for backend in _ALL}
LOCAL_BACKENDS = {backend.name: backend for backend in _ALL if not backend.remote}
