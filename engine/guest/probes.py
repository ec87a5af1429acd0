"""Answers the supervisor's questions about the sandbox before the command starts."""

import os
from contextlib import suppress

from . import cgroup
from .protocol import Inspection


def inspect(paths: list[str]) -> Inspection:
    unmounted = [*filter(_is_unmounted, paths)]
    return Inspection(inodes=[*map(_inode, paths)], unmounted=unmounted, limits=cgroup.in_force())


def user(own_file: str, uid: int, gid: int) -> tuple[int, int]:
    """Returns the ids that own the user's files here. `uid` and `gid` are those on the host.

    A rootless engine maps them to root's. A Mac's share gives each file to whoever asks, and there
    the host's are better, since some agents refuse to run as root.
    """
    owner = os.stat(own_file)
    if uid and not owner.st_uid and not os.geteuid() and _owned_when_asked_by(uid, own_file):
        return uid, gid
    return owner.st_uid, owner.st_gid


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
