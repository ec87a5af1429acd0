"""Tracks the Unix sockets that listen in the sandbox, the only ones that a path may lead to.

No mount or namespace stops a connection to a socket's file, and neither its name nor its inode
number says who bound it. So each socket is proved to be the sandbox's own as it begins to listen,
its file is held open from then on, and connections are made to the held file.
"""

import errno
import os
import socket
import stat
import struct
from contextlib import ExitStack, suppress

from . import network, privileges, syscalls
from .channel import MessageChannel
from .process_tree import ProcessTree
from .protocol import FileRefused
from .seccomp import Call
from .tracee import Tracee, open_as

# Sockets with a path that may listen at once. Each takes one of init's descriptors.
LISTENER_LIMIT = 4096
# Those that have closed are let go whenever the number has doubled, from this many on.
_FIRST_PRUNE = 16
_FAMILY = struct.pack("H", socket.AF_UNIX)


class UnixSockets:
    def __init__(self, channel: MessageChannel, processes: ProcessTree) -> None:
        self._channel = channel
        self._processes = processes
        self._files: dict[tuple[int, int], int] = {}
        self._prune_at = _FIRST_PRUNE
        self._bound: dict[int, str] = {}
        self.handlers = {
            syscalls.number("bind"): self._bind,
            syscalls.number("listen"): self._listen,
            syscalls.number("socketpair"): _pair,
        }

    def own_file(self, thread: int, path: str) -> int:
        """Opens the sandbox's own socket file at `path`. Raises OSError for any other."""
        file = open_as(thread, path)
        try:
            if (held := self._files.get(_identity(file))) is not None:
                return os.dup(held)
            if not _listens(file):  # Programs take this answer as leave to replace the file.
                raise OSError(errno.ECONNREFUSED, path)
            whole, parent = os.readlink(_link(file)), self._processes.owner(thread)
            self._channel.queue(FileRefused(operation="connect", path=whole, parent=parent))
            raise OSError(errno.EACCES, path)
        finally:
            os.close(file)

    def adopt(self, path: str) -> None:
        """Takes a socket for the sandbox's own that init has bound before the command began."""
        file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        self._files[_identity(file)] = file

    def _bind(self, call: Call) -> int | None:
        """Notes the file's path: to fit a long one in, programs enter its folder just for this.

        It binds a low port itself, since a pod cannot set the sysctl that opens those to all.
        """
        address = Tracee(call.thread).address(*call.arguments[1:3])
        if network.has_privileged_port(address) and privileges.can_bind_any_port():
            with ExitStack() as opened:
                opened.callback(os.close, theirs := call.descriptor())
                return syscalls.bind(theirs, address)
        if path := path_in(address):
            with ExitStack() as opened:
                opened.callback(os.close, theirs := call.descriptor())
                opened.callback(os.close, folder := open_as(call.thread, os.path.dirname(path)))
                whole = os.path.join(os.readlink(_link(folder)), os.path.basename(path))
                self._bound[os.fstat(theirs).st_ino] = whole
            if len(self._bound) > LISTENER_LIMIT:
                del self._bound[next(iter(self._bound))]
        return None

    def _listen(self, call: Call) -> int | None:
        """Holds the file of a socket that starts to listen, once it is proved to be its own.

        The caller's own `listen` follows init's, and makes it the peer that clients see.
        """
        with ExitStack() as opened:
            opened.callback(os.close, fd := call.descriptor())
            if (inode := os.fstat(fd).st_ino) not in self._bound:
                return None
            if not self._has_room():
                return errno.ENOBUFS
            opened.callback((theirs := socket.socket(fileno=fd)).detach)
            file = os.open(self._bound.pop(inode), os.O_PATH | os.O_NOFOLLOW)
            opened.callback(os.close, file)
            # Many servers listen under a umask of 777, and only then set the mode.
            if stat.S_ISSOCK(mode := os.fstat(file).st_mode) and not mode & stat.S_IWUSR:
                os.chmod(_link(file), mode | stat.S_IWUSR)
                opened.callback(os.chmod, _link(file), mode)
            if _prove(theirs, file):
                # A VM's file share may use the number of an inode again while it is held.
                if (former := self._files.pop(_identity(file), None)) is not None:
                    os.close(former)
                self._files[_identity(file)] = os.dup(file)
        return None

    def _has_room(self) -> bool:
        if len(self._files) >= self._prune_at:
            for key in [key for key, file in self._files.items() if not _listens(file)]:
                os.close(self._files.pop(key))
            self._prune_at = min(max(_FIRST_PRUNE, 2 * len(self._files)), LISTENER_LIMIT)
        return len(self._files) < LISTENER_LIMIT


def path_in(address: bytes) -> str:
    """Returns the path in a Unix address.

    It is empty for other families, and for an abstract name, which the network namespace confines.
    """
    return os.fsdecode(address[2:].partition(b"\0")[0]) if address.startswith(_FAMILY) else ""


def connect_for(thread: int, fd: int, address: bytes) -> int:
    """Connects a thread's socket, and returns the errno or 0. A Unix server sees its user."""
    if not address.startswith(_FAMILY):
        return syscalls.connect(fd, address)
    with privileges.acting_for(thread):
        return syscalls.connect(fd, address)


def address_for(file: int) -> bytes:
    return _FAMILY + _link(file).encode()


def _link(file: int) -> str:
    return f"/proc/self/fd/{file}"


def _identity(file: int) -> tuple[int, int]:
    status = os.fstat(file)
    return status.st_dev, status.st_ino


def _listens(file: int) -> bool:
    """Returns whether a socket is bound to the file.

    Its probes are connected already, so that no server notices them.
    """
    if not stat.S_ISSOCK(os.fstat(file).st_mode):
        return False
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        probe, peer = socket.socketpair(type=kind | socket.SOCK_NONBLOCK)
        with probe, peer:
            if (answer := probe.connect_ex(_link(file))) != errno.EPROTOTYPE:
                return answer != errno.ECONNREFUSED
    return True  # A datagram socket.


def _prove(theirs: socket.socket, file: int) -> bool:
    """Has the socket listen, and sees whether the file then leads to a socket that init set so.

    The kernel names that process to a client, and gives any of the host the number 0.
    """
    if _listens(file):
        return False
    theirs.listen(0)
    with socket.socket(socket.AF_UNIX, theirs.type | socket.SOCK_NONBLOCK) as client:
        client.connect(_link(file))
        if client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED) != os.getpid():
            return False
    with syscalls.unblocked(theirs.fileno()), suppress(BlockingIOError):
        theirs.accept()[0].close()
    return True


def _pair(call: Call) -> int:
    """Serves a datagram `socketpair` with SOCK_SEQPACKET: alike, but it reaches only its peer."""
    flags = call.arguments[1] & (socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC)
    try:
        ends = socket.socketpair(type=socket.SOCK_SEQPACKET | flags)
        with ends[0], ends[1]:
            numbers = [call.give(end.fileno(), flags & socket.SOCK_CLOEXEC) for end in ends]
        syscalls.write_memory(call.thread, call.arguments[3], struct.pack("2i", *numbers))
    except OSError as error:  # Left to the kernel, the call would make the pair as it was asked.
        return error.errno or errno.EACCES
    return 0
