"""Checks that what an engine mounted is the host's own, and not its namesake in a VM."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ....guest.channel import MessageChannel
from ....model.mount import Mount
from ....util.errors import CrenelError
from ...transport import inspect

# In the words of Docker, Docker Desktop and Podman.
_LACKS = "(?m)does not exist: (/host_mnt)?{0}$|path {0} is not shared|statfs {0}: no such"


def refused(complaint: str, mounts: Sequence[Mount]) -> CrenelError | None:
    """Returns an error if the engine says that it lacks the source of one of the mounts."""
    named = (
        mount.source
        for mount in mounts
        if re.search(_LACKS.format(re.escape(str(mount.source))), complaint)
    )
    return next(map(_not_shared, named), None)


def _not_shared(path: Path) -> CrenelError:
    return CrenelError(
        f"the Docker engine does not see this machine's {path}, so nothing was run. Share that "
        "folder with the engine's VM or machine, at the same path"
    )


def check(init: MessageChannel, mounts: Sequence[Mount], *, same_kernel: bool) -> None:
    """Raises CrenelError unless each mount shows the host's own folder.

    On one kernel, inode numbers prove it. Otherwise a folder must show what is put into it.
    """
    if same_kernel:
        seen = zip(mounts, inspect(init, (mount.target for mount in mounts)).inodes, strict=True)
        mounts = [mount for mount, inode in seen if inode != _inode(mount.source)]
    with ExitStack() as marks:
        names = {mount: _name_to_find(mount, marks) for mount in _outermost_folders(mounts)}
        found = inspect(init, (mount.target / name for mount, name in names.items())).inodes
    for mount, inode in zip(names, found, strict=True):
        if not inode:
            raise _not_shared(mount.source)


def _inode(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_dev, status.st_ino]


def _outermost_folders(mounts: Sequence[Mount]) -> list[Mount]:
    """Returns the mounted folders to check. One within a writable mount needs no proof."""
    marked = {mount.source for mount in mounts if not mount.read_only}
    return [m for m in mounts if m.source.is_dir() and marked.isdisjoint(m.source.parents)]


def _name_to_find(mount: Mount, marks: ExitStack) -> str:
    """Returns a name to look for in the folder: a new file's if it is writable, or else any."""
    if not mount.read_only:
        with suppress(OSError):
            (mark := mount.source / f".crenel-{os.urandom(16).hex()}").touch(exist_ok=False)
            marks.callback(mark.unlink, missing_ok=True)
            return mark.name
    with suppress(OSError), os.scandir(mount.source) as entries:
        return next((entry.name for entry in entries), "")
    return ""
