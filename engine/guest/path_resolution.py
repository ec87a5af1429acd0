"""Opens what a path means to another thread: from its root and its folder, with its own /proc.

Below /proc/PID/root the kernel would still take `..`, an absolute link and /proc/self to be
init's, and so lead past the root that an inner sandbox has set.
"""

import errno
import os
import stat
import struct

from . import syscalls

# The kernel's MAXSYMLINKS.
_LINKS_LIMIT = 40
_PROC_SUPER_MAGIC = 0x9FA0
_STATFS_SIZE = 120


def open_as(thread: int, path: str) -> int:
    """An O_PATH descriptor, with every link followed."""
    own = f"/proc/{thread}"
    names, links = _steps(path), 0
    at = os.open(f"{own}/{'root' if path.startswith('/') else 'cwd'}", os.O_PATH)
    try:
        while names:
            name = names.pop()
            if name == ".." and os.path.samestat(os.fstat(at), os.stat(f"{own}/root")):
                continue
            if stat.S_ISLNK(os.lstat(name, dir_fd=at).st_mode):
                if (links := links + 1) > _LINKS_LIMIT:
                    raise OSError(errno.ELOOP, path)
                if not _is_proc(at):
                    names += _steps(target := os.readlink(name, dir_fd=at))
                    name = f"{own}/root" if target.startswith("/") else "."
                elif name in ("self", "thread-self"):
                    name = own
            step = os.open(name, os.O_PATH, dir_fd=at)
            os.close(at)
            at = step
    except OSError:
        os.close(at)
        raise
    return at


def _steps(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name]


def _is_proc(folder: int) -> bool:
    """A link there, such as fd/3, leads to an open file whatever its text says."""
    syscalls.call("fstatfs", folder, status := syscalls.buffer(bytes(_STATFS_SIZE)))
    return struct.unpack_from("q", status)[0] == _PROC_SUPER_MAGIC
