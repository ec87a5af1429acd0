"""Runs in the cluster's network, and joins a listening socket from outside to a port there.

The arguments are the socket's descriptor and the port.
"""

import fcntl
import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK = 1 << 20


def splice(source, sink):
    """Moves the bytes inside the kernel, so that a benchmark measures little of this hop."""
    out, into = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _CHUNK)
        while left := os.splice(source.fileno(), into, _CHUNK):
            while left:
                left -= os.splice(out, sink.fileno(), left)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    os.close(out)
    os.close(into)


def _serve(client, port):
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=splice, args=(server, client))
        answers.start()
        splice(client, server)
        answers.join()


def main(descriptor, port):
    listener = socket.socket(fileno=descriptor)
    while True:
        threading.Thread(target=_serve, args=(listener.accept()[0], port)).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
