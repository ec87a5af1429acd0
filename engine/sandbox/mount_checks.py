"""Tells which mounts no sandbox may have, under whatever name a folder is given."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.files import within

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))
# Paths whose identity is kept. Each guard is compared with each mount.
_REMEMBERED = 4096

_identity = lru_cache(_REMEMBERED)(paths.identity)


def check_mount(mount: Mount) -> None:
    """Raises CrenelError for a source that no sandbox may see, or a target that is reserved."""
    if any(relative_to(own, mount.source) for own in (paths.state_dir(), paths.config_dir())):
        raise CrenelError(f"{mount.source} is Crenel's own, and no sandbox may see it")
    if mount.source == Path("/") or mount.source in _KERNEL or within(mount.source, _KERNEL[:2]):
        raise CrenelError(f"{mount.source} would show the host's processes or devices")
    if _is_device(mount.source):
        raise CrenelError(f"{mount.source} is a device or a folder of them, which no sandbox gets")
    if mount.target == Path("/") or mount.target.is_relative_to(guest_paths.ROOT):
        raise CrenelError(f"nothing can be mounted at {mount.target}. Choose another target")


def check_data(folders: Iterable[Path], given: Iterable[Mount]) -> None:
    """Raises CrenelError for a folder of a zone's `data` at which something else is mounted."""
    taken = {mount.target for mount in given}
    for folder in folders:
        if folder in taken or within(folder, (*_KERNEL, guest_paths.ROOT)):
            raise CrenelError(
                f"{folder} cannot hold data, since something else is mounted there. Choose another"
            )


def _is_device(path: Path) -> bool:
    """Tells whether a path is a device or holds some, but for /dev/null, which can hide a file."""
    if path == Path(os.devnull) or path.is_relative_to("/dev/shm"):
        return False
    return path.is_relative_to("/dev") or path.is_char_device() or path.is_block_device()


def relative_to(folder: Path, path: Path) -> Path | None:
    """Returns `path` relative to `folder`, if it lies there under any of that folder's names."""
    if paths.is_within(path, folder):
        return path.relative_to(folder)
    same = _folders_by_identity(path).get(found) if (found := _identity(folder)) else None
    return same and path.relative_to(same)


@lru_cache(_REMEMBERED)
def _folders_by_identity(path: Path) -> dict[tuple[int, int] | None, Path]:
    return {_identity(step): step for step in (path, *path.parents)}
