"""Has an engine on this kernel mount a copy's overlay, as a volume of its `local` driver."""

import io
import os
import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker import types
from docker.errors import APIError

from ....model import guest_paths
from ....model.mount import Mount
from ....util import paths
from ....workspace.isolated.layers.overlay import Overlay
from ....workspace.isolated.layers.store import DependencyLayer
from .direct import bind, utf8


def layers_in_the_way(
    overlay: Overlay, workspace: Path, mounts: Sequence[Mount]
) -> set[DependencyLayer]:
    """Returns the layers with which some other mount would not work.

    A bind mount from within the copy shows no layer, and the overlay does not see it write.
    """
    layers: set[DependencyLayer] = set()
    for mount in mounts:
        if paths.is_within(mount.target, guest_paths.PINNED):
            # That view only holds folders in place, but a mask in it needs its mount point.
            at = overlay.upper / mount.target.relative_to(guest_paths.PINNED)
            layers.update(() if os.path.lexists(at) else overlay.layers_near(at))
        elif mount.target == workspace:
            if mount.source != overlay.upper or mount.read_only:
                return {*overlay.layers}
        elif paths.is_within(mount.source, overlay.upper):
            in_place = workspace / mount.source.relative_to(overlay.upper) == mount.target
            is_coherent = in_place or mount.read_only
            layers.update(overlay.layers_near(mount.source) if is_coherent else overlay.layers)
    return layers


def volume(overlay: Overlay, target: Path, labels: Mapping[str, str]) -> types.Mount:
    """Returns a mount of a nameless volume, which the engine removes with its container."""
    options = {"type": "overlay", "device": "overlay", "o": f"nosuid,nodev,{overlay.options()}"}
    driver = types.DriverConfig("local", options)
    return types.Mount(utf8(target), None, no_copy=True, labels={**labels}, driver_config=driver)


def hand_work_folder_over(
    api: Any, overlay: Overlay, image: str, labels: Mapping[str, str]
) -> None:
    """Opens to the user the folder that the kernel has made for a mount by root.

    Or else the user could never remove the copy. The engine changes the folder's mode by unpacking
    an archive over it, through a container that never starts.
    """
    made, inside = overlay.work / "work", guest_paths.ROOT / "work"
    if (owner := made.stat().st_uid) == os.getuid():
        return
    entry, archive = tarfile.TarInfo(made.name), io.BytesIO()
    entry.type, entry.mode, entry.uid = tarfile.DIRTYPE, 0o777, owner
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry)
    mounts = [bind(Mount(overlay.work, inside, read_only=False))]
    host = api.create_host_config(network_mode="none", mounts=mounts, userns_mode="host")
    container = api.create_container(image, ["none"], labels=labels, host_config=host)["Id"]
    try:
        api.put_archive(container, str(inside), archive.getvalue())
    finally:
        with suppress(APIError):
            api.remove_container(container, v=True)
