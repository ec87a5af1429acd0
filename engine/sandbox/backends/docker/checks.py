"""Checks that an engine did as it was told: the limits hold, and the mounts are the host's own.

An engine in a VM may mount a folder of that VM which has the same name.
"""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ....config.settings import SandboxSettings
from ....guest.channel import MessageChannel
from ....model.mount import Mount
from ....util.errors import CrenelError
from ...transport import inspect
from ..base import NotShared

# In the words of Docker, Docker Desktop and Podman.
_LACKS = "(?m)does not exist: (/host_mnt)?{0}$|path {0} is not shared|statfs {0}: no such"

# The kernel counts CPU time in whole microseconds.
_ROUNDING = 1.001


def missing_mount(complaint: str, mounts: Sequence[Mount]) -> NotShared | None:
    """Returns an error if the engine says that it lacks the source of one of the mounts."""
    named = (
        mount.source
        for mount in mounts
        if re.search(_LACKS.format(re.escape(str(mount.source))), complaint)
    )
    return next(map(_not_shared, named), None)


def _not_shared(path: Path) -> NotShared:
    return NotShared(f"the Docker engine does not see this machine's {path}")


def check_mounts(init: MessageChannel, mounts: Sequence[Mount], *, same_kernel: bool) -> None:
    """Raises NotShared unless each mount shows the host's own folder.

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


def check_limits(init: MessageChannel, settings: SandboxSettings) -> None:
    """Raises CrenelError unless the limits are in force inside the container.

    An engine with no cgroups may accept a limit, and even report it, and enforce none.
    """
    if not (wanted := settings.limits):
        return
    found = inspect(init).limits
    if loose := [n for n, most in wanted.items() if not 0 < (found[n] or 0) <= most * _ROUNDING]:
        raise CrenelError(
            f"this engine cannot enforce the limit on {' or '.join(loose)}, so nothing was run. "
            "A rootless engine needs cgroup v2, with its controllers delegated to the user"
        )
