"""Looks up a host path that a sandbox chose, without waiting for a server or waking an automounter.

A plain `stat` of /net/NAME/x would send NAME out past the proxy, and one on a dead NFS or FUSE
mount would never return.
"""

import os
import re
import stat
import subprocess
import sys
import time
from collections.abc import Container
from functools import lru_cache
from pathlib import Path

_LOCAL = re.compile(
    r"ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|erofs|squashfs|overlay|ecryptfs|vfat|exfat|ntfs3"
    r"|tmpfs|ramfs|rootfs|devtmpfs|sysfs|cgroup2?|apfs|hfs"
)
# The kernel's MAXSYMLINKS.
_LINK_LIMIT = 40
# Seconds for which the table of mounts is taken to be current.
_TABLE_AGE = 2


def find_local(path: Path, avoided: Container[Path]) -> tuple[Path, int] | None:
    """Returns where an absolute path leads and that file's mode, if all the way is on local disks.

    It does not enter the `avoided` folders. Name those in which the sandbox could swap a link in.
    """
    try:
        return _walk(path, avoided, _other_mounts(int(time.monotonic()) // _TABLE_AGE))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _walk(path: Path, avoided: Container[Path], others: set[str]) -> tuple[Path, int] | None:
    place, mode, links = Path("/"), stat.S_IFDIR, 0
    names = list(reversed(path.parts))
    while names:
        step = Path(os.path.normpath(place / names.pop()))
        if str(step).casefold() in others or step in avoided or links > _LINK_LIMIT:
            return None
        if stat.S_ISLNK(mode := step.lstat().st_mode):
            names += reversed(step.readlink().parts or ["."])
            links += 1
        else:
            place = step
    return place, mode


@lru_cache(1)
def _other_mounts(_period: int) -> set[str]:
    """Returns the mount points that are not local disks, in lower case: a disk may ignore it."""
    if sys.platform == "darwin":
        table = subprocess.check_output(["/sbin/mount"], timeout=1)
        rows = re.findall(rb" on (?:/System/Volumes/Data(?=/))?(/.*) \((\w+)", table)
        rows += [(b"/System/Volumes/Data" + place, kind) for place, kind in rows]
    else:
        rows = re.findall(rb"(?m)^\S* (\S+) (\S+)", Path("/proc/self/mounts").read_bytes())
    # Of two mounts on one place, the later covers the earlier.
    kinds = {os.fsdecode(_unescaped(place)): os.fsdecode(kind) for place, kind in rows}
    return {place.casefold() for place, kind in kinds.items() if not _LOCAL.fullmatch(kind)}


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), field)
