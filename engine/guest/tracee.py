"""Reads the memory, paths and state of a thread that waits in a system call."""

import ctypes
import errno
import os
import stat
import struct
import sys

from . import syscalls
from .ptrace import ERESTARTSYS

PATH_MAX = 4096
# The kernel's MAX_ARG_STRLEN with pages of 4 KB.
ARGUMENT_MAX = 1 << 17
_PAGE = 4096
_ENCODING = sys.getfilesystemencoding()
_AT_FDCWD = -100
# The size of `struct sockaddr_storage`.
_ADDRESS_MAX = 128
_OWN = ("/proc/self/", "/proc/thread-self/")
# The kernel's MAXSYMLINKS.
_LINKS_LIMIT = 40
_PROC_SUPER_MAGIC = 0x9FA0
_STATFS_SIZE = 120


class Tracee:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._pages: dict[int, bytes] = {}

    def text(self, address: int, limit: int = PATH_MAX) -> str:
        offset = address % _PAGE
        start = address - offset
        read = self._pages.get(start) or self._read_page(start)
        while (end := read.find(0, offset)) < 0:
            if len(read) - offset > limit:
                raise OverflowError
            read += self._read_page(start + len(read))
        return read[offset:end].decode(_ENCODING, "surrogateescape")

    def pointer(self, address: int) -> int:
        offset = address % _PAGE
        start = address - offset
        read = self._pages.get(start) or self._read_page(start)
        if offset + 8 > _PAGE:
            read += self._read_page(start + _PAGE)
        return int.from_bytes(read[offset : offset + 8], "little")

    def address(self, pointer: int, size: int) -> bytes:
        """Reads a `struct sockaddr`, or raises the error that the kernel would give."""
        if (size := size & 0xFFFFFFFF) > _ADDRESS_MAX:
            raise OSError(errno.EINVAL, "the address is too long")
        if len(raw := syscalls.read_memory(self.thread, pointer, size)) < size:
            raise OSError(errno.EFAULT, "the address is cut short")
        return raw

    def locate(self, folder: int | None, path: str) -> str:
        """Returns init's path to what the thread names, relative to its descriptor `folder`."""
        own = f"/proc/{self.thread}/"
        if path.startswith(_OWN):
            return own + path.split("/", 3)[3]
        if path.startswith("/dev/fd/"):
            return own + path.removeprefix("/dev/")
        if path.startswith("/"):
            return f"{own}root{path}"
        fd = _AT_FDCWD if folder is None else ctypes.c_int(folder).value
        start = f"{own}cwd" if fd == _AT_FDCWD else f"{own}fd/{fd}"
        return f"{start}/{path}" if path else start

    def _read_page(self, start: int) -> bytes:
        self._pages[start] = page = syscalls.read_memory(self.thread, start, _PAGE)
        return page


def resolve(path: str) -> str:
    """Returns the path with every link followed. Raises OSError if nothing is there."""
    fd = os.open(path, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def process_and_parent(thread: int) -> tuple[int, int]:
    """Returns the ids of a thread's process and of that one's parent."""
    status = read_proc(thread, "status")
    process, parent = (status.partition(key)[2].split(None, 1) for key in (b"\nTgid:", b"\nPPid:"))
    return int(process[0]), int(parent[0])


def interruption(thread: int) -> int | None:
    """Returns the errno that ends a waiting call, if a signal is due to its thread."""
    with open(f"/proc/{thread}/status", "rb") as file:  # A user's groups can fill the first page.
        status = file.read()
    own, shared, blocked, threads = (
        int(status.partition(key)[2].split(None, 1)[0], 16)
        for key in (b"\nSigPnd:", b"\nShdPnd:", b"\nSigBlk:", b"\nThreads:")
    )
    if (own | (shared if threads == 1 else 0)) & ~blocked:
        return ERESTARTSYS
    # Another thread may be the one that gets the signal, and nothing would restart this call.
    return errno.EINTR if shared & ~blocked else None


def read_proc(pid: int, name: str) -> bytes:
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, _PAGE)
    finally:
        os.close(fd)


def open_as(thread: int, path: str) -> int:
    """Opens a path with O_PATH as another thread would, following every link.

    It starts from that thread's root or folder, with its own /proc. Below /proc/PID/root the kernel
    would still take `..`, an absolute link and /proc/self to be init's, and so lead past the root
    that an inner sandbox has set.
    """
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
    """Returns whether the folder is in procfs, where a link leads to an open file, not its text."""
    syscalls.call("fstatfs", folder, status := syscalls.buffer(bytes(_STATFS_SIZE)))
    return struct.unpack_from("q", status)[0] == _PROC_SUPER_MAGIC
