"""Starts the host's end of the relay in a process, and waits for the handshake through it."""

import os
import select
import signal
import socket
from typing import NamedTuple

from ...guest.channel import MessageChannel
from ...guest.protocol import InitReady
from ...process import descriptors, spawn
from ...process.replies import expect
from ...util.errors import CrenelError
from ..transport import START_TIMEOUT, HandshakeError, InitConnection
from .host_end import HostEnd, SplitOutput
from .socket_adapters import Listener, RelayChannel, Resolver


class HostEndProcess(NamedTuple):
    pid: int
    channel: RelayChannel

    def handshake(self) -> InitConnection:
        if not select.select([self.channel.socket], [], [], START_TIMEOUT)[0]:
            raise HandshakeError
        try:
            resolver, listener = expect(self.channel, InitReady, "").fds
        except CrenelError as error:
            raise HandshakeError(str(error)) from None
        sockets = Resolver(fileno=resolver), Listener(fileno=listener)
        return InitConnection(self.channel, *sockets, relayed=True)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def start_host_end(stream: socket.socket, first: bytes, split: SplitOutput) -> HostEndProcess:
    """Forks the host's end, which sends `first` on the stream before all else."""

    def serve(supervisor: MessageChannel) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        descriptors.raise_limit()
        HostEnd(stream, split, supervisor).serve(first)

    # It is a fork on macOS too, since a TLS connection cannot be handed to a new interpreter.
    pid, channel = spawn.with_channel(spawn.fork, serve, stream.fileno())
    return HostEndProcess(pid, RelayChannel(channel.socket))
