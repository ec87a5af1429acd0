"""Imitates where XNU's Unix sockets differ from Linux's (its bsd/kern/uipc_usrreq.c)."""

import errno
import os
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

from darwin import fault

# Linux doubles what is asked for.
BUFFER, LONGEST_DATAGRAM = 8192 // 2, 2048
# Has a file for each socket that was sent and is not yet received, named by its inode.
IN_FLIGHT = Path(sys.prefix, "in-flight")

_sent = set()


def install():
    made, sending = socket.socket.__init__, socket.socket.send
    pair, send_fds, recv_fds, close = socket.socketpair, socket.send_fds, socket.recv_fds, os.close
    close_socket = socket.socket._real_close

    def init(self, family=-1, type=-1, proto=-1, fileno=None):
        made(self, family, type, proto, fileno)
        if family == socket.AF_UNIX and fileno is None:
            _narrowed(self)

    def send(self, data, flags=0):
        """MSG_DONTWAIT does not keep a sender from waiting."""
        if _is_datagram(self):
            return _datagram(self, len(data), lambda: sending(self, data, socket.MSG_DONTWAIT))
        return sending(self, data, flags & ~socket.MSG_DONTWAIT)

    def send_descriptors(end, buffers, fds, *_):
        for fd in fds:
            if mark := _mark(fd):
                mark.touch()
                _sent.add(fd)
        if not _is_datagram(end):
            return send_fds(end, buffers, fds)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, b"".join(map(_as_int, fds)))]
        size = sum(map(len, buffers))
        return _datagram(end, size, lambda: end.sendmsg(buffers, rights, socket.MSG_DONTWAIT))

    def receive_descriptors(*arguments):
        received = recv_fds(*arguments)
        for mark in filter(None, map(_mark, received[1])):
            mark.unlink(missing_ok=True)
        return received

    socket.socket.__init__, socket.socket.send = init, send
    socket.socketpair = lambda *given, **named: tuple(map(_narrowed, pair(*given, **named)))
    socket.send_fds, socket.recv_fds = send_descriptors, receive_descriptors
    os.close = lambda fd: _closing(fd) or close(fd)
    socket.socket._real_close = lambda self: _closing(self.fileno()) or close_socket(self)


def _narrowed(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
    return end


def _as_int(fd):
    return fd.to_bytes(4, sys.byteorder)


def _is_datagram(end):
    return (end.family, end.type) == (socket.AF_UNIX, socket.SOCK_DGRAM)


def _datagram(end, size, send):
    """A full queue is an error, even on a socket that blocks."""
    narrow = end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) <= 2 * BUFFER
    if narrow and size > LONGEST_DATAGRAM:
        raise OSError(errno.EMSGSIZE, os.strerror(errno.EMSGSIZE))
    with suppress(BlockingIOError):
        return send()
    raise OSError(errno.ENOBUFS, os.strerror(errno.ENOBUFS))


def _mark(fd):
    found = os.fstat(fd)
    return IN_FLIGHT / str(found.st_ino) if stat.S_ISSOCK(found.st_mode) else None


def _closing(fd):
    if fd in _sent:
        _sent.remove(fd)
        if (mark := _mark(fd)) and mark.exists():
            fault("a socket was closed before it was received, and XNU may shut it for reading")
