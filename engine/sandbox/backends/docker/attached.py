"""Uses the connection on which an engine carries a container's standard streams."""

import socket
import ssl
import struct
import sys
from typing import Any

from ....guest.channel import take_frames

# Seconds between probes, so that an engine that left the network is missed within minutes.
KEEPALIVE = 15
NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
"""What a connection that does not block raises when it must be tried again."""

_IDLE = socket.TCP_KEEPALIVE if sys.platform == "darwin" else socket.TCP_KEEPIDLE
# How an engine frames a container's output: which stream, and the size.
_OUTPUT_HEADER, _STDERR = struct.Struct("!B3xI"), 2
# Enough for a traceback.
_STDERR_LIMIT = 4096


def attach(api: Any, container: str, *, stdin: bool) -> Any:
    # With no detach keys, no bytes of the stream are taken for them.
    streams = {"stream": 1, "stdout": 1, "stderr": 1, "stdin": +stdin, "detachKeys": ""}
    return api.attach_socket(container, params=streams)


def socket_of(attachment: Any) -> socket.socket:
    stream: socket.socket = getattr(attachment, "_sock", attachment)
    if stream.family != socket.AF_UNIX:
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (_IDLE, socket.TCP_KEEPINTVL):
            stream.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE)
    return stream


def take_output(framed: bytearray, errors: bytearray) -> bytes:
    """Removes the whole frames, and returns their output. `errors` keeps the end of the rest."""
    frames = [*take_frames(framed, _OUTPUT_HEADER)]
    errors += b"".join(part for (which,), part in frames if which == _STDERR)
    del errors[:-_STDERR_LIMIT]
    return b"".join(part for (which,), part in frames if which != _STDERR)
