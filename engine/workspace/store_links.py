"""Turns the hard links that lead from installed packages to a store of the host into copies.

pnpm, uv, Bun and conda install by linking. Through such a link, a sandbox would write to the store,
and to every other project that has the package.
"""

import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..util.errors import CrenelError
from ..util.nofollow import open_as_owner, open_folder
from ..util.paths import closing_fd

_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_CHUNK = 1 << 20


def unshare(root: Path, folders: Iterable[str], say: Callable[[str], None]) -> bool:
    """Replaces the linked files in those of the folders that hold packages. Returns if any was."""
    top = str(root)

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
    linked = [each for at in sorted(folders) if holds_packages(at) for each in _linked(top, at)]
    names = Counter(found.st_ino for _, _, found in linked)
    shared = [each for each in linked if names[each[2].st_ino] < each[2].st_nlink]
    if shared:
        say("copying the installed files that are hard links, so that their store is out of reach")
    for folder, name, _ in shared:
        try:
            with suppress(FileNotFoundError), closing_fd(open_folder(folder, start=top)) as parent:
                _replace_with_copy(parent, name)
        except OSError as error:
            raise CrenelError(
                f"cannot copy {folder}/{name}: {error.strerror}. It is a hard link, through which "
                "the sandbox could change a file elsewhere. Reinstall or remove that package"
            ) from None
    return bool(shared)


def _linked(top: str, folder: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yields the files that have another name, and that the user could write to."""
    with suppress(OSError), closing_fd(open_folder(folder, os.O_RDONLY, top)) as fd:
        for entry in [*os.scandir(fd)]:
            with suppress(FileNotFoundError):
                found = entry.stat(follow_symlinks=False)
                is_writable = found.st_uid == os.getuid() or found.st_mode & 0o022
                if stat.S_ISREG(found.st_mode) and found.st_nlink > 1 and is_writable:
                    yield folder, entry.name, found


def _replace_with_copy(folder: int, name: str) -> None:
    draft = f".crenel-{os.urandom(8).hex()}"
    try:
        with (
            open_as_owner(folder, name) as old,
            open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
            ) as new,
        ):
            found = os.fstat(old.fileno())
            while chunk := old.read(_CHUNK):
                new.write(chunk)
            new.flush()
            os.fchmod(new.fileno(), found.st_mode & 0o777)
            os.utime(new.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
