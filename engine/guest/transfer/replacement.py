"""Replaces and removes files of a volume so that no write of the running command is lost.

A check before a rename would miss a write between the two. So a file is first renamed out of the
command's reach, then checked, and put back if it has changed or is open for writing.
"""

import errno
import fcntl
import os
import signal
import stat

from .. import syscalls
from ..nofollow import open_as_owner
from . import index, wire
from .cursor import lstat_or_none, matches
from .index import MODE, SIZE, IndexEntry, TreeIndex
from .receiver import StagedChange

_NOREPLACE, _EXCHANGE = 1, 2
_REMOVED = b"removed"
_IN_USE = "the command has it open"
# Leaves room for a suffix within the 255 bytes of a name.
_LONGEST_STEM = 200


def check(tree: TreeIndex, known: IndexEntry | None, folder: int, name: bytes) -> None:
    """Raises OSError if the command has changed a name, or could do so through a descriptor."""
    if known and stat.S_ISREG(known.stamp[MODE]) and _is_file(folder, name):
        with open_as_owner(folder, os.fsdecode(name)) as file:
            _lease(file.fileno(), fcntl.F_RDLCK)
    if not matches(tree, known, folder, name):
        raise _conflict()


def replace(
    change: StagedChange, known: IndexEntry | None, staging: int, folder: int, name: bytes
) -> None:
    """Gives a staged file its name, which never goes missing meanwhile. It raises as `check`."""
    tree, staged = change.tree, change.staged
    check(tree, known, folder, name)
    try:
        _rename(staging, staged, folder, name, _EXCHANGE if known else _NOREPLACE)
    except (FileExistsError, FileNotFoundError):
        raise _conflict() from None
    try:
        if known:
            check(tree, known, staging, staged)
    except OSError:
        (ours := IndexEntry(change.stamp, change.digests)).is_settled = False
        try:
            _rename(staging, staged, folder, name, _EXCHANGE)
            check(tree, ours, staging, staged)  # The command may have written that one too.
        except OSError:
            _put_back(staging, staged, folder, name)
        raise


def remove(tree: TreeIndex, known: IndexEntry, staging: int, folder: int, name: bytes) -> None:
    """Removes a file or a link. It raises as `check`."""
    check(tree, known, folder, name)
    os.rename(name, _REMOVED, src_dir_fd=folder, dst_dir_fd=staging)
    try:
        check(tree, known, staging, _REMOVED)
    except OSError:
        _put_back(staging, _REMOVED, folder, name)
        raise
    os.unlink(_REMOVED, dir_fd=staging)


def lock(known: IndexEntry | None, fd: int) -> None:
    """Makes others wait to open a file until it is closed, and checks it. It raises as `check`.

    That is for a file which a mount holds, and which so has to be written in its place.
    """
    _lease(fd, fcntl.F_WRLCK)
    size = os.fstat(fd).st_size
    if not known or (size, index.read_digests(fd, size)) != (known.stamp[SIZE], known.digests):
        raise _conflict()


def _put_back(staging: int, staged: bytes, folder: int, name: bytes) -> None:
    """Returns a file to its name, or to one beside it if the command has written there too."""
    try:
        _rename(staging, staged, folder, name, _NOREPLACE)
    except FileExistsError:
        beside = b"%b.conflict-%b" % (name[:_LONGEST_STEM], os.urandom(4).hex().encode())
        _rename(staging, staged, folder, beside, _NOREPLACE)


def _lease(fd: int, kind: int) -> None:
    """Takes a lease. The kernel refuses one to read if any process has the file open to write."""
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)  # The usual SIGIO would end this process.
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, kind)
    except BlockingIOError:
        raise OSError(errno.EBUSY, _IN_USE) from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # The node has leases turned off.
            raise


def _is_file(folder: int, name: bytes) -> bool:
    return bool((found := lstat_or_none(folder, name)) and stat.S_ISREG(found.st_mode))


def _rename(old: int, name: bytes, new: int, to: bytes, flags: int) -> None:
    syscalls.call("renameat2", old, name, new, to, flags)


def _conflict() -> OSError:
    return OSError(errno.EBUSY, wire.CONFLICT)
