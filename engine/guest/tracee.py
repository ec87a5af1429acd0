"""What init can read of a thread that waits in a system call."""

import ctypes
import errno
import os

from . import syscalls

PATH_MAX = 4096
# The kernel's MAX_ARG_STRLEN with pages of 4 KB.
ARGUMENT_MAX = 1 << 17
_PAGE = 4096
_AT_FDCWD = -100
# The size of `struct sockaddr_storage`.
_ADDRESS_MAX = 128
# On the way to a signal's handler, the kernel turns this into a restart or into EINTR.
_ERESTARTSYS = 512
_OWN = ("/proc/self/", "/proc/thread-self/")


class Tracee:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._pages: dict[int, bytes] = {}

    def text(self, address: int, limit: int = PATH_MAX) -> str:
        found = b""
        while len(found) <= limit:
            piece, end, _ = self._rest_of_page(address + len(found)).partition(b"\0")
            found += piece
            if end:
                return os.fsdecode(found)
        raise OverflowError

    def pointer(self, address: int) -> int:
        if len(raw := self._rest_of_page(address)) < 8:
            raw += self._rest_of_page(address + len(raw))
        return int.from_bytes(raw[:8], "little")

    def address(self, pointer: int, size: int) -> bytes:
        """A `struct sockaddr`, or the error that the kernel would give."""
        if (size := size & 0xFFFFFFFF) > _ADDRESS_MAX:
            raise OSError(errno.EINVAL, "the address is too long")
        if len(raw := syscalls.read_memory(self.thread, pointer, size)) < size:
            raise OSError(errno.EFAULT, "the address is cut short")
        return raw

    def locate(self, folder: int | None, path: str) -> str:
        """A path by which init reaches what the thread names, relative to a descriptor of its."""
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

    def _rest_of_page(self, address: int) -> bytes:
        offset = address % _PAGE
        if (start := address - offset) not in self._pages:
            self._pages[start] = syscalls.read_memory(self.thread, start, _PAGE)
        return self._pages[start][offset:]


def resolve(path: str) -> str:
    """The path with every link followed. Raises OSError if nothing is there."""
    fd = os.open(path, os.O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def family(thread: int) -> tuple[int, int]:
    """The ids of a thread's process and of that one's parent."""
    status = read_proc(thread, "status")
    process, parent = (status.partition(key)[2].split(None, 1) for key in (b"\nTgid:", b"\nPPid:"))
    return int(process[0]), int(parent[0])


def interruption(thread: int) -> int | None:
    """The errno that ends a waiting call, if a signal is due to its thread."""
    with open(f"/proc/{thread}/status", "rb") as file:  # A user's groups can fill the first page.
        status = file.read()
    own, shared, blocked, threads = (
        int(status.partition(key)[2].split(None, 1)[0], 16)
        for key in (b"\nSigPnd:", b"\nShdPnd:", b"\nSigBlk:", b"\nThreads:")
    )
    if (own | (shared if threads == 1 else 0)) & ~blocked:
        return _ERESTARTSYS
    # Another thread may be the one that gets the signal, and nothing would restart this call.
    return errno.EINTR if shared & ~blocked else None


def read_proc(pid: int, name: str) -> bytes:
    fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
    try:
        return os.read(fd, _PAGE)
    finally:
        os.close(fd)
