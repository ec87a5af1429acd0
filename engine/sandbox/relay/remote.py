"""Connects a supervisor to a sandbox in a pod, over a stream that survives lost connections."""

import hashlib
import os
import secrets
import select
import signal
import socket
from contextlib import suppress
from functools import partial

from ...guest.channel import MessageChannel
from ...guest.protocol import Connected, EndRelay
from ...guest.resumable import socket_pair
from ...process import spawn
from ..transport import InitConnection
from .reconnection import Peer, StreamSettings
from .remote_end import serve
from .socket_adapters import RelayChannel

# This waits for the first connection that has the token, which brings the code that serves it.
_BOOT = """\
import hashlib, socket, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind({address!r})
listener.settimeout({patience})
while True:
    greeting, fds, _, _ = socket.recv_fds(listener, 256, 4)
    if hashlib.sha256(greeting.partition(b" ")[0]).hexdigest() == {digest!r}: break
    for fd in fds: socket.close(fd)
sys.path.append(f"/proc/self/fd/{{fds[-1]}}")
import guest.stream_server
guest.stream_server.main(listener, greeting, fds, {entry!r}, {patience})"""


class RemoteLink:
    def __init__(self, entry: str, patience: float) -> None:
        """Prepares a link to a helper container, which is to run `command`.

        The helper calls `main(relay, files, code)` of the module `entry` of `guest`. Both ends give
        up after `patience` seconds without a connection.
        """
        token = secrets.token_hex()
        digest = hashlib.sha256(token.encode()).hexdigest()
        address = f"\0crenel-{digest[:16]}"
        boot = _BOOT.format(address=address, digest=digest, entry=entry, patience=patience)
        self.command = ["python3", "-I", "-S", "-c", boot]
        self._settings = StreamSettings(address, token, patience)
        self._process: int | None = None
        self._is_connected = False

    def start(self, peer: Peer) -> None:
        """Starts the host's end, which tries to connect until the helper runs.

        Sets `files`, which leads to the helper's socket of that name, `channel`, which leads to
        init, and `notices`, which tells of the connection.
        """
        self.files, carried = socket_pair()
        notices, notifier = socket.socketpair()
        with carried, notifier:
            fds = carried.fileno(), notifier.fileno()
            work = partial(serve, peer, self._settings, *fds)
            self._process, channel = spawn.with_channel(spawn.start, work, *fds)
        self.channel, self.notices = RelayChannel(channel.socket), MessageChannel(notices)

    def wait_until_connected(self, seconds: float) -> bool:
        """Returns whether the helper has answered. Raises CrenelError if it cannot be reached."""
        if not self._is_connected and select.select([self.notices.socket], [], [], seconds)[0]:
            spawn.expect(self.notices, Connected, "the process that connects to the pod has ended")
            self._is_connected = True
        return self._is_connected

    def handshake(self) -> InitConnection:
        """Waits for init, for as long as the host's end waits for a connection."""
        return self.channel.handshake(timeout=None)._replace(notices=self.notices)

    def stop(self) -> None:
        """Ends the sandbox. The helper and `files` go on, and `channel` brings no more."""
        if self._process:
            with suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_RD)
                self.channel.send(EndRelay())

    def close(self) -> None:
        """Ends the host's end, and leaves the pod to the caller."""
        if self._process:
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)
            self._process = None
