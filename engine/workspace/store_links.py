"""Turns the hard links that lead from installed packages to a store of the host into copies.

pnpm, uv, Bun and conda install by linking. Through such a link, a sandbox would write to the store,
and to every other project that has the package.
"""

import os
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from ..guest.nofollow import open_as_owner, open_folder
from ..model.project import Project
from ..util.errors import CrenelError
from ..util.paths import closing_fd, locked, make_private

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
# Always the same, so that the next run replaces the draft of one that was killed.
_DRAFT = ".crenel-copy"
_RISK = "the sandbox could change a file elsewhere"


class _Link(NamedTuple):
    folder: str
    name: str
    found: os.stat_result


def unshare(
    project: Project, changed: Collection[str], folders: Iterable[str], say: Callable[[str], None]
) -> bool:
    """Copies the installed files in `changed` that have a name outside the workspace's `folders`.

    Returns whether there were any.
    """
    top = str(project.workspace)
    if not (installed := _installed(top, changed)):
        return False
    # Another run may be at it. What that one has copied takes no more room.
    with locked(make_private(project.state) / "store-links"):
        # pnpm links a `file:` dependency to its sources, so that an edit reaches both.
        links = [link for folder in folders for link in _linked(top, folder)]
        names = Counter((link.found.st_dev, link.found.st_ino) for link in links)
        shared = [
            link
            for link in links
            if link.folder in installed
            and names[link.found.st_dev, link.found.st_ino] < link.found.st_nlink
        ]
        if shared:
            _copy_all(top, shared, say)
    return bool(shared)


def _installed(top: str, folders: Iterable[str]) -> set[str]:
    """Returns those of the folders that hold packages, and in them a hard link."""

    @cache
    def holds_packages(folder: str) -> bool:
        above, _, name = folder.rpartition("/")
        if len(folder) <= len(top):
            return False
        return (
            name in ("node_modules", "site-packages")
            or holds_packages(above)
            or any(os.access(f"{folder}/{mark}", os.F_OK) for mark in _ENVIRONMENT_MARKS)
        )

    # In this order, each folder's parent is known by the time that it is asked about.
    return {at for at in sorted(folders) if holds_packages(at) and any(_linked(top, at))}


def _linked(top: str, folder: str) -> Iterator[_Link]:
    """Yields the files that have another name, and that the user could write to."""
    with suppress(OSError), closing_fd(open_folder(folder, os.O_RDONLY, top)) as fd:
        for entry in [*os.scandir(fd)]:
            with suppress(FileNotFoundError):
                found = entry.stat(follow_symlinks=False)
                is_writable = found.st_uid == os.getuid() or found.st_mode & 0o022
                if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and is_writable:
                    yield _Link(folder, entry.name, found)


def _copy_all(top: str, links: list[_Link], say: Callable[[str], None]) -> None:
    from ..util.disk_usage import size

    disk = shutil.disk_usage(top)
    needed = sum(max(link.found.st_size, link.found.st_blocks * 512) for link in links)
    if disk.total and needed > disk.free:
        raise CrenelError(
            f"the workspace's packages are hard links, through which {_RISK}. Copies need "
            f"{size(needed)}, and its disk has {size(disk.free)} free. Make room, or remove them"
        )
    say(f"copying {size(needed)} of installed files that are hard links to a store of the host")
    for folder, name, _ in links:
        try:
            with suppress(FileNotFoundError), closing_fd(open_folder(folder, start=top)) as parent:
                _replace_with_copy(parent, name)
        except OSError as error:
            raise CrenelError(
                f"cannot copy {folder}/{name}: {error.strerror}. It is a hard link, through which "
                f"{_RISK}. Reinstall or remove that package"
            ) from None


def _replace_with_copy(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_DRAFT, dir_fd=folder)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with open_as_owner(folder, name) as old:
            found = os.fstat(old.fileno())
            with open(os.open(_DRAFT, flags, 0o600, dir_fd=folder), "wb") as new:
                shutil.copyfileobj(old, new)
                new.flush()
                _copy_attributes(old.fileno(), new.fileno(), found)
            # An installer on the host may have replaced or removed it meanwhile.
            if os.path.samestat(found, os.lstat(name, dir_fd=folder)):
                os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(OSError):
            os.unlink(_DRAFT, dir_fd=folder)


def _copy_attributes(old: int, new: int, found: os.stat_result) -> None:
    """Gives a copy the owner, attributes, mode and times of a file, as far as the user may."""
    mode = found.st_mode & 0o777
    with suppress(OSError):
        os.fchown(new, -1, found.st_gid)
        os.fchown(new, found.st_uid, -1)
        mode = stat.S_IMODE(found.st_mode)
    if sys.platform == "linux":
        with suppress(OSError):
            for attribute in os.listxattr(old):
                with suppress(OSError):
                    os.setxattr(new, attribute, os.getxattr(old, attribute))
    os.fchmod(new, mode)
    os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
