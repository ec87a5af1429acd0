"""Access to folders that a sandbox may be changing. Nothing here follows a link."""

import os
import stat
import sys
import time
from contextlib import ExitStack
from pathlib import Path

PASSAGE: int = getattr(os, "O_PATH", os.O_RDONLY)
"""Opens a file only to hold it or go through it. Without Linux's flag, it must be readable."""
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
"""A pipe that has taken a file's place must not make the open wait."""

# Leaves room for any of git's own files below a folder.
PATH_LIMIT = os.pathconf("/", "PC_PATH_MAX") * 7 // 8
# File times follow the kernel's tick. Some file systems keep them to two whole seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def is_too_deep(path: Path | str) -> bool:
    return len(os.fsencode(path)) > PATH_LIMIT


def settled_time(found: os.stat_result) -> int:
    """Returns a change time, or 0 if it is so recent that a further change might not move it."""
    changed_at = found.st_ctime_ns
    tick = _TICK_NS if changed_at % 1_000_000_000 else _COARSE_TICK_NS
    return changed_at if changed_at < time.time_ns() - tick else 0


def has_one_spelling(path: Path) -> bool:
    """Where it has more, a VM's share may lead to it by another name than a mount is on."""
    return sys.platform == "linux" and not os.path.lexists(path.with_name(path.name.swapcase()))


def open_folder(path: Path | str, flags: int = PASSAGE, start: str = "") -> int:
    """The sandbox cannot change the way to `start`, which is the folder itself or one above."""
    first, *names = start or "/", *filter(None, os.fspath(path)[len(start) :].split("/"))
    firm = os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(first, firm | (PASSAGE if names else flags))
    for number, name in enumerate(names, 1):
        outer = folder
        try:
            folder = os.open(name, firm | (PASSAGE if names[number:] else flags), dir_fd=outer)
        finally:
            os.close(outer)
    return folder


def open_file(root: str, path: str) -> int:
    """Opens what is at a path below `root`, to read it."""
    folder, _, name = path.rpartition("/")
    parent = open_folder(f"{root}/{folder}", start=root)
    try:
        return os.open(name, READING, dir_fd=parent)
    finally:
        os.close(parent)


def grant_owner(path: Path, rights: int) -> None:
    """Gives back the rights to a folder, which a sandbox can take away from its owner."""
    with ExitStack() as opened:
        opened.callback(os.close, outer := open_folder(path.parent))
        found = os.lstat(path.name, dir_fd=outer)
        if found.st_uid != os.getuid() or found.st_mode & rights == rights:
            return
        mode = stat.S_IMODE(found.st_mode) | rights
        if sys.platform == "linux":  # Older C libraries cannot do it by name.
            opened.callback(os.close, folder := open_folder(path))
            os.chmod(f"/proc/self/fd/{folder}", mode)
        else:
            os.chmod(path.name, mode, dir_fd=outer, follow_symlinks=False)
