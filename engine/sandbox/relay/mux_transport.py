"""Reaches a container on any other engine, with Python in a volume and one attach connection."""

import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from ..backend import START_TIMEOUT, Handshake, HandshakeError
from . import host_end, used_marker
from .python_volume import PythonVolume
from .socket_adapters import Listener, Resolver

# Seconds between probes, so that an engine that left the network is missed within minutes.
KEEPALIVE = 15
_IDLE = socket.TCP_KEEPALIVE if sys.platform == "darwin" else socket.TCP_KEEPIDLE


class MuxTransport:
    relayed = True

    def __init__(self, volume: PythonVolume) -> None:
        used_marker.note()
        self.volume = volume
        self.command = volume.command
        self.mounts = [volume.mount()]
        self._process: int | None = None

    def attached(self, output: Any) -> None:
        stream: socket.socket = getattr(output, "_sock", output)
        if stream.family != socket.AF_UNIX:
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (_IDLE, socket.TCP_KEEPINTVL):
                stream.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE)
        self._process, self._channel = host_end.spawn(stream, self.volume.code)
        os.close(stream.detach())

    def handshake(self) -> Handshake:
        with suppress(EOFError):
            if select.select([self._channel.socket], [], [], START_TIMEOUT)[0]:
                report = self._channel.receive()
                if report["kind"] == "failed":
                    raise HandshakeError(report["error"])
                resolver, listener = report["fds"]
                return self._channel, Resolver(fileno=resolver), Listener(fileno=listener)
        raise HandshakeError

    def close(self) -> None:
        if self._process:
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)
            self._process = None
