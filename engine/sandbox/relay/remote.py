"""Connects a supervisor to a sandbox in a pod, over a stream that survives lost connections."""

import hashlib
import os
import secrets
import select
import signal
import socket
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial

from ...guest import protocol
from ...guest.channel import Failed, MessageChannel
from ...guest.resumable import socket_pair
from ...process import spawn
from ...util.errors import CrenelError
from ..transport import InitConnection
from .reconnection import Peer, StreamSettings
from .remote_end import serve
from .socket_adapters import RelayChannel

# This waits for the first connection that has the token, which brings the code that serves it.
# The host tries for a minute, so after 90 s it has given the start up.
_BOOT = """\
import hashlib, socket, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind({address!r})
listener.settimeout(min({patience}, 90))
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
        self._is_connected = self._has_init = False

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
            spawn.expect(
                self.notices, protocol.Connected, "the process that connects to the pod has ended"
            )
            self._is_connected = True
        return self._is_connected

    @contextmanager
    def announcing(self, say: Callable[[str], None]) -> Generator[None]:
        """Tells of outages while the caller blocks. If the stream ends, raises its reason."""
        failures: list[str] = []
        notices, (done, caller) = self.notices, socket.socketpair()

        def read() -> None:
            with done, suppress(EOFError, OSError):
                while notices.ready() or notices.socket in _readable(notices.socket, done):
                    match notice := notices.receive():
                        case protocol.Disconnected() | protocol.Reconnected():
                            say(protocol.connection_news(notice))
                        case Failed():
                            failures.append(notice.error)
                        case _:
                            spawn.unexpected(notice)

        (reader := threading.Thread(target=read, daemon=True)).start()
        try:
            with caller:
                yield
        except CrenelError:
            reader.join()
            if not failures:
                raise
        reader.join()
        if failures:
            raise CrenelError(f"nothing was run, since {failures[0]}")

    def handshake(self) -> InitConnection:
        """Waits for init, for as long as the host's end waits for a connection."""
        connection = self.channel.handshake(timeout=None)
        self._has_init = True
        return connection._replace(notices=self.notices)

    def stop(self) -> None:
        """Ends the sandbox. The helper and `files` go on, and `channel` brings no more."""
        if self._process:
            with suppress(OSError):
                self.channel.socket.shutdown(socket.SHUT_RD)
                self.channel.send(protocol.EndRelay())

    def close(self) -> None:
        """Ends the host's end, and leaves the pod to the caller.

        A helper that waits for the files is told first: until then the kubelet cannot end it.
        """
        if self._process and not self._has_init and (self._is_connected or self.notices.ready()):
            with suppress(OSError):
                self.channel.send(protocol.AbandonRelay())
        elif self._process:
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)
        self._process = None


def _readable(*sockets: socket.socket) -> list[socket.socket]:
    return select.select(sockets, [], [])[0]
