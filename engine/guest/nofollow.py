"""Opens and changes paths that a sandbox may be changing too, without following any link."""

from __future__ import annotations

import errno
import os
import stat
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress

TYPE_CHECKING = False  # These imports would add to a pod's start.
if TYPE_CHECKING:
    from pathlib import Path
    from typing import BinaryIO

PRIVATE = 0o700
OPEN_PATH: int = getattr(os, "O_PATH", os.O_RDONLY)
"""Opens a file only to hold it or go through it. Without Linux's flag, it must be readable."""
OPEN_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
"""Opens a file to read. A pipe that has taken its place does not make the open wait."""

# Leaves room for any of git's own files below a folder.
PATH_LIMIT = os.pathconf("/", "PC_PATH_MAX") * 7 // 8
# File times follow the kernel's tick. Some file systems keep them to two whole seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_MOST_LINKS = 8

type FileVersion = tuple[int, int, int]
"""A file's inode, size and change time. A time of 0 proves nothing."""


@contextmanager
def closing_fd(fd: int) -> Generator[int]:
    """Yields a descriptor, and closes it at the end of the block."""
    try:
        yield fd
    finally:
        os.close(fd)


def is_too_deep(path: Path | str) -> bool:
    """Returns whether a folder's path is too long for the files below it to be opened by path."""
    return len(os.fsencode(path)) > PATH_LIMIT


def settled_time(found: os.stat_result, now_ns: int = 0) -> int:
    """Returns a change time, or 0 if it is so recent that a further change might not move it."""
    changed_at = found.st_ctime_ns
    tick = _TICK_NS if changed_at % 1_000_000_000 else _COARSE_TICK_NS
    return changed_at if changed_at < (now_ns or time.time_ns()) - tick else 0


def has_no_case_variant(path: Path) -> bool:
    """Returns whether no case variant of a path leads to it, as one may through a VM's share."""
    return sys.platform == "linux" and not os.path.lexists(path.with_name(path.name.swapcase()))


def open_folder(
    path: Path | str,
    flags: int = OPEN_PATH,
    start: str = "",
    make: Callable[[str, int], object] | None = None,
) -> int:
    """Opens a folder one name at a time, so that no link is followed on the way.

    It begins at `start`, which is the folder itself or one above, and whose own path the sandbox
    cannot change. `make` is called with each name and the open folder that is to hold it.
    """
    first, *names = start or "/", *filter(None, os.fspath(path)[len(start) :].split("/"))
    no_link = os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open(first, no_link | (OPEN_PATH if names else flags))
    for number, name in enumerate(names, 1):
        outer = folder
        try:
            if make:
                make(name, outer)
            folder = os.open(name, no_link | (OPEN_PATH if names[number:] else flags), dir_fd=outer)
        finally:
            os.close(outer)
    return folder


def make_private_in(name: str, folder: int) -> None:
    """Makes a folder for the user alone in an open one, unless the name is taken."""
    with suppress(FileExistsError):
        os.mkdir(name, PRIVATE, dir_fd=folder)


def open_file(root: str, path: str) -> int:
    """Opens what is at a path below `root`, to read it."""
    folder, _, name = path.rpartition("/")
    with closing_fd(open_folder(f"{root}/{folder}", start=root)) as parent:
        return os.open(name, OPEN_READ, dir_fd=parent)


def follow_within(root: str, path: str) -> tuple[str, os.stat_result]:
    """Returns the path below `root` that links lead to, and what is there.

    Raises OSError if nothing is, or if a link leads out. Open the result with `open_file`.
    """
    for _ in range(_MOST_LINKS):
        names = path.split("/")
        for count in range(1, len(names) + 1):
            found = os.lstat(at := "/".join([root, *names[:count]]))
            if stat.S_ISLNK(found.st_mode):
                target = os.path.join(os.path.dirname(at), os.readlink(at), *names[count:])
                break
            if count == len(names):
                return path, found
        else:
            break
        if not (target := os.path.normpath(target)).startswith(f"{root}/"):
            break
        path = target[len(root) + 1 :]
    raise OSError(errno.ELOOP, "A link leads out, or round in a circle")


def version_within(root: str, path: str) -> FileVersion | None:
    """Returns the version of what a path below `root` leads to, or None if nothing is there."""
    try:
        found = os.lstat(f"{root}/{path}")
        if stat.S_ISLNK(found.st_mode):
            _, found = follow_within(root, path)
    except OSError:
        return None
    return found.st_ino, found.st_size, settled_time(found)


def read_lines_within(root: str, path: str, limit: int) -> tuple[bytes, bool]:
    """Returns a file's whole lines in its first `limit` bytes, and whether there is more.

    A link is followed only below `root`, and nothing but a regular file is opened.
    """
    with suppress(OSError):
        real, found = follow_within(root, path)
        if stat.S_ISREG(found.st_mode):
            with closing_fd(open_file(root, real)) as fd:
                content = os.read(fd, limit + 1)
            is_cut = len(content) > limit
            return content[: content.rfind(b"\n") + 1] if is_cut else content, is_cut
    return b"", False


def open_as_owner(folder: int | None, name: str | Path) -> BinaryIO:
    """Opens a regular file to read, even if its owner has been denied that."""
    try:
        fd = os.open(name, OPEN_READ, dir_fd=folder)
    except PermissionError:
        mode = os.lstat(name, dir_fd=folder).st_mode
        change_mode(folder, name, mode | stat.S_IRUSR)
        try:
            fd = os.open(name, OPEN_READ, dir_fd=folder)
        finally:
            change_mode(folder, name, mode)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "No longer a file")
    return open(fd, "rb")


def change_mode(folder: int | None, name: str | Path, mode: int) -> None:
    """Sets the permissions of a file or folder. `mode` includes the type that it must have."""
    if sys.platform != "linux":
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)
        return
    # Older C libraries cannot do it by name without following a link.
    with closing_fd(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)) as fd:
        if stat.S_IFMT(os.fstat(fd).st_mode) != stat.S_IFMT(mode) or stat.S_ISLNK(mode):
            raise OSError(errno.EINVAL, "No longer of the same type")
        os.chmod(f"/proc/self/fd/{fd}", stat.S_IMODE(mode))


def grant_owner(path: Path, rights: int) -> None:
    """Gives back the rights to a folder, which a sandbox can take away from its owner."""
    with closing_fd(open_folder(path.parent)) as outer:
        found = os.lstat(path.name, dir_fd=outer)
        is_closed = stat.S_ISDIR(found.st_mode) and found.st_mode & rights != rights
        if is_closed and found.st_uid == os.getuid():
            change_mode(outer, path.name, found.st_mode | rights)
