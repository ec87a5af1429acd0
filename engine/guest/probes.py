"""Finds out what holds in the sandbox: its mounts, its user's ids, and its cgroup's limits.

Each file of the cgroup is named for v2, and then for v1.
"""

import os
from contextlib import suppress

from .protocol import Inspection


def inspect(paths: list[str]) -> Inspection:
    unmounted = [*filter(_is_unmounted, paths)]
    return Inspection(inodes=[*map(_inode, paths)], unmounted=unmounted, limits=_limits())


def first_environment() -> dict[str, str]:
    """Returns the variables that this process was started with. Python adds to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
    return {name: value for name, _, value in entries if name}


def user(own_file: str, uid: int, gid: int) -> tuple[int, int]:
    """Returns the ids that own the user's files here. `uid` and `gid` are those on the host.

    A rootless engine maps them to root's. A Mac's share gives each file to whoever asks, and there
    the host's are better, since some agents refuse to run as root.
    """
    owner = os.stat(own_file)
    if uid and not owner.st_uid and not os.geteuid() and _owned_when_asked_by(uid, own_file):
        return uid, gid
    return owner.st_uid, owner.st_gid


def has_hosts_groups() -> bool:
    """Returns whether every group has the host's id. In a user namespace, few are even mapped."""
    try:
        with open("/proc/self/gid_map", "rb") as mapping:
            return mapping.read().split() == [b"0", b"0", b"4294967295"]
    except FileNotFoundError:  # The kernel has no user namespaces.
        return True


def can_set_groups() -> bool:
    """Returns False in a user namespace that was made without privileges, as a pod's is."""
    with suppress(FileNotFoundError), open("/proc/self/setgroups", "rb") as setting:
        return not setting.read().startswith(b"deny")
    return True


def _owned_when_asked_by(uid: int, path: str) -> bool:
    try:
        os.seteuid(uid)
        return os.stat(path).st_uid == uid
    except OSError:
        return False
    finally:
        os.seteuid(0)


def _inode(path: str) -> list[int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        return [status.st_dev, status.st_ino]
    return None


def _is_unmounted(path: str) -> bool:
    """Returns whether the path exists and is not a mount point. In doubt, returns True."""
    try:
        return mount_id(path) == mount_id(os.path.dirname(path))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    except IndexError:  # The kernel gives no mount ids.
        return True


def mount_id(path: str) -> bytes:
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        with open(f"/proc/self/fdinfo/{fd}", "rb") as facts:
            return facts.read().partition(b"mnt_id:")[2].split()[0]
    finally:
        os.close(fd)


def _limits() -> dict[str, float | None]:
    """Returns the limits on memory, CPUs and processes. None stands for no limit."""
    quota = _numbers("cpu.max", "cpu/cpu.cfs_quota_us")
    quota += _numbers("cpu/cpu.cfs_period_us") if quota else []
    return {
        "memory": next(iter(_numbers("memory.max", "memory/memory.limit_in_bytes")), None),
        "cpus": quota[0] / quota[1] if quota else None,
        "pids": next(iter(_numbers("pids.max", "pids/pids.max")), None),
    }


def die_before_init() -> None:
    """Makes the OOM killer prefer the caller and its descendants, so init is left to report."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def oom_kills() -> int:
    """Returns how many processes the kernel has killed for passing the memory limit."""
    words = _words("memory.events", "memory/memory.oom_control")
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def _numbers(*names: str) -> list[int]:
    words = _words(*names)
    return [*map(int, words)] if all(map(str.isdigit, words)) else []


def _words(*names: str) -> list[str]:
    for name in names:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().split()
    return []
