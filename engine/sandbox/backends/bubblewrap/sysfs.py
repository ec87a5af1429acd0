"""Gives the sandbox a read-only /sys of its own, as a container has. bubblewrap cannot mount one.

The host's would list the host's network interfaces, where a new one lists the sandbox's. It is
made by a child that has all rights in the sandbox's user namespace, and is in its network.
"""

import os
from contextlib import suppress
from pathlib import Path

from ....config.settings import SandboxSettings
from ....guest import syscalls
from ....util.paths import closing_fd
from .home_mounts import enter

# As Docker hides them: the firmware's tables, and power readings that betray the host's keys.
_HIDDEN = (b"sys/firmware", b"sys/devices/virtual/powercap")
# From linux/mount.h. The attributes are read-only, nosuid, nodev and noexec.
_CREATE, _ATTRIBUTES, _FROM_DESCRIPTOR, _CLONE_ALL = 6, 0xF, 4, 0x8001
_CGROUP = b"sys/fs/cgroup"


def is_wanted(settings: SandboxSettings) -> bool:
    """Returns False if the user has a mount or a rule there, which a new /sys would cover."""
    places = [mount.target for mount in settings.mounts]
    places += (rule.base for rule in settings.policy.fs_exec if rule.subject == "fs" and rule.base)
    return not any(place.is_relative_to(Path("/sys")) for place in places)


def create() -> int | None:
    """Returns a mount that has no place yet, or None where the host's own /sys is partly hidden.

    The kernel allows it only in a mount namespace that has a whole /sys, so this copies the host's.
    """
    with suppress(OSError):
        os.unshare(os.CLONE_NEWNS)
        os.open("/proc/self/ns/mnt", os.O_RDONLY)  # The copy must outlast our stay in it.
        return _new_mount(b"sysfs")
    return None


def attach(mount: int, namespace: int, *, keep_cgroup: bool) -> None:
    """Mounts it. With `keep_cgroup`, the cgroup that bubblewrap has mounted stays in sight."""
    root = enter(namespace)
    cgroup = syscalls.call("open_tree", root, _CGROUP, _CLONE_ALL) if keep_cgroup else None
    _place(mount, root, b"sys")
    if cgroup is not None:
        _place(cgroup, root, _CGROUP)
    for path in _HIDDEN:
        with suppress(FileNotFoundError):
            _place(_new_mount(b"tmpfs"), root, path)


def _new_mount(kind: bytes) -> int:
    with closing_fd(syscalls.call("fsopen", kind)) as context:
        syscalls.call("fsconfig", context, _CREATE)
        return syscalls.call("fsmount", context, 0, _ATTRIBUTES)


def _place(mount: int, root: int, path: bytes) -> None:
    syscalls.call("move_mount", mount, b"", root, path, _FROM_DESCRIPTOR)
