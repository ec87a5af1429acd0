"""Reaches a container on this kernel: it runs the host's Python, and passes descriptors out."""

import select
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker import types
from docker.utils.socket import frames_iter  # pyright: ignore[reportUnknownVariableType]

from ....control import sockets
from ....guest.channel import MessageChannel
from ....guest.protocol import InitReady
from ....model import guest_paths
from ....model.mount import Mount
from ....process.spawn import expect
from ....util.errors import CrenelError
from ...transport import START_TIMEOUT, HandshakeError, InitConnection

CHANNEL = guest_paths.ROOT / "init.sock"


def bind(mount: Mount) -> types.Mount:
    return types.Mount(utf8(mount.target), utf8(mount.source), "bind", mount.read_only)


def utf8(path: Path) -> str:
    """Returns the path as UTF-8, or raises: the engine's JSON API would alter any other name."""
    try:
        return bytes(path).decode()
    except UnicodeDecodeError:
        shown = bytes(path).decode(errors="backslashreplace")
        raise CrenelError(
            f"Docker cannot mount {shown}, since its name is not UTF-8. Rename it"
        ) from None


class DirectRoute:
    relayed = False

    def __init__(self, init: list[str], python: Sequence[Mount], live: Path) -> None:
        own = [*python, Mount(live / CHANNEL.name, CHANNEL, read_only=True)]
        own[-1].source.unlink(missing_ok=True)  # A sandbox may have to start again.
        self._listener = sockets.listen(own[-1].source)
        self._output: Any = None
        self.command = [*init, str(CHANNEL)]
        self.mounts = [*map(bind, own)]

    def attached(self, output: Any) -> None:
        self._output = output

    def handshake(self) -> InitConnection:
        """Waits for init on the Unix socket. It connects first, and no other is accepted."""
        with self._listener, self._output:
            ready = select.select([self._listener, self._output], [], [], START_TIMEOUT)[0]
            if self._listener in ready:
                channel = MessageChannel(self._listener.accept()[0])
                with suppress(CrenelError, IndexError):  # It ended, or its descriptors got lost.
                    return InitConnection.passed(channel, expect(channel, InitReady, "").fds)
                channel.socket.close()
            frames: list[tuple[int, bytes]] = [*frames_iter(self._output, False)] if ready else []
        raise HandshakeError(b"".join(data for _, data in frames).decode(errors="replace").strip())

    def close(self) -> None:
        self._listener.close()
