"""Serves a volume's files on standard input and output, in the helper container of Docker."""

import os
import socket
import threading
from contextlib import suppress

from .transfer.server import serve

_PIECE = 1 << 18


def main(volume: str, uid: int, gid: int) -> None:
    """Runs as the command's user, who must own the files. A new volume is root's."""
    os.chown(volume, uid, gid)
    os.setgid(gid)
    os.setuid(uid)
    servers, ours = socket.socketpair()  # An engine gives a container pipes.

    def copy_in() -> None:
        with suppress(OSError):
            while data := os.read(0, _PIECE):
                ours.sendall(data)
        ours.shutdown(socket.SHUT_WR)

    def copy_out() -> None:
        with suppress(OSError):
            while data := ours.recv(_PIECE):
                while data:
                    data = data[os.write(1, data) :]

    for copy in (copy_in, copy_out):
        threading.Thread(target=copy, daemon=True).start()
    serve(servers, volume)
