"""Copies one file between two open folders, as a reflink where the disk has them."""

import errno
import fcntl
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from ...guest.nofollow import OPEN_READ
from ...util.paths import closing_fd
from ..checkpoints.save_files import libc

_FICLONE = 0x40049409
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_PIECE = 1 << 20
# A file that keeps changing, such as a log, is taken as it is after this many tries.
_TRIES = 3


def copy_file(name: str, source: int, target: int, new_name: str = "") -> os.stat_result:
    """Makes a file with the content, mode and times of the one in `source`. It follows no link.

    Returns the original's state from before it was read. The name must be free in `target`.
    """
    with closing_fd(os.open(name, OPEN_READ, dir_fd=source)) as old:
        found, tries = os.fstat(old), _TRIES
        if not stat.S_ISREG(found.st_mode):
            raise FileNotFoundError(errno.ENOENT, "No longer a file", name)
        while True:
            _copy(old, found, new_name or name, target)
            after, tries = os.fstat(old), tries - 1
            if after.st_ctime_ns == found.st_ctime_ns or not tries:
                return found
            os.unlink(new_name or name, dir_fd=target)
            found = after


def has_reflinks(source: Path, target: Path) -> bool:
    """Says whether copies from one folder to another share their blocks. It writes to `target`."""
    if source.stat().st_dev != target.stat().st_dev:
        return False
    trial = target / f".crenel-{os.urandom(8).hex()}"
    try:
        trial.mkdir()
        (trial / "old").write_bytes(b"\n")
        with closing_fd(os.open(trial, os.O_RDONLY)) as folder, open(trial / "old", "rb") as old:
            new, is_clone = _create(old.fileno(), "new", folder)
        os.close(new)
        return is_clone
    finally:
        for name in ("old", "new"):
            (trial / name).unlink(missing_ok=True)
        trial.rmdir()


def _copy(old: int, found: os.stat_result, name: str, folder: int) -> None:
    new, is_clone = _create(old, name, folder)
    try:
        if not is_clone:
            _copy_data(old, new, found)
        # The copy is the user's, so another owner's set-id bits must not come along.
        os.fchmod(new, found.st_mode & (0o7777 if found.st_uid == os.getuid() else 0o777))
        os.utime(new, ns=(found.st_atime_ns, found.st_mtime_ns))
    finally:
        os.close(new)


def _create(old: int, name: str, folder: int) -> tuple[int, bool]:
    """Makes a file and opens it. Returns also whether it is a reflink of `old`, and not empty."""
    if sys.platform == "darwin":
        if libc().fclonefileat(old, folder, os.fsencode(name), 0) == 0:
            return os.open(name, OPEN_READ, dir_fd=folder), True
        return os.open(name, _CREATE, 0o600, dir_fd=folder), False
    new = os.open(name, _CREATE, 0o600, dir_fd=folder)
    with suppress(OSError):
        fcntl.ioctl(new, _FICLONE, old)
        return new, True
    return new, False


def _copy_data(old: int, new: int, found: os.stat_result) -> None:
    """Copies the bytes, and leaves the holes of a sparse file, such as a disk image, as holes."""
    at, is_sparse = 0, found.st_size > max(found.st_blocks * 512, _PIECE)
    while at < found.st_size:
        if is_sparse:
            try:
                at = os.lseek(old, at, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # The rest is a hole.
                    break
        if not (data := os.pread(old, max(0, min(_PIECE, found.st_size - at)), at)):
            break
        at += os.pwrite(new, data, at)
    if is_sparse:
        os.ftruncate(new, found.st_size)
