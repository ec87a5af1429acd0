"""Reaches a container on any other engine, with Python in a volume and one attach connection."""

import os
import socket
import struct
import sys
from typing import Any

from ....guest.channel import take_frames
from ...relay.host_end_process import HostEndProcess, start_host_end
from ...transport import InitConnection
from . import used_marker
from .python_volume import PythonVolume

# Seconds between probes, so that an engine that left the network is missed within minutes.
KEEPALIVE = 15
_IDLE = socket.TCP_KEEPALIVE if sys.platform == "darwin" else socket.TCP_KEEPIDLE
# How an engine frames a container's output: which stream, and the size.
_HEADER = struct.Struct("!B3xI")
_STDERR = 2


class RelayedRoute:
    relayed = True

    def __init__(self, volume: PythonVolume) -> None:
        used_marker.note()
        self.volume = volume
        self.command = volume.command
        self.mounts = [volume.mount()]
        self._host_end: HostEndProcess | None = None

    def attached(self, output: Any) -> None:
        stream: socket.socket = getattr(output, "_sock", output)
        if stream.family != socket.AF_UNIX:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (_IDLE, socket.TCP_KEEPINTVL):
                stream.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE)
        self._host_end = start_host_end(stream, self.volume.code, _split_output)
        os.close(stream.detach())

    def handshake(self) -> InitConnection:
        assert self._host_end
        return self._host_end.handshake()

    def close(self) -> None:
        if self._host_end:
            self._host_end.kill()
            self._host_end = None


def _split_output(unread: bytearray) -> tuple[bytes, bytes]:
    frames = [*take_frames(unread, _HEADER)]
    stdout = b"".join(part for (which,), part in frames if which != _STDERR)
    return stdout, b"".join(part for (which,), part in frames if which == _STDERR)
