"""Defines what a back end must do. Everything after init's handshake is the same on all."""

import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from ..config.settings import BackendName
from ..guest.channel import Message, MessageChannel
from ..model.mount import Mount
from ..util.errors import CrenelError

# Far longer than a loaded machine takes to start a sandbox.
START_TIMEOUT = 60

type Handshake = tuple[MessageChannel, socket.socket, socket.socket]
"""Init's channel, and the resolver and the listener of `network.open_sockets`."""


class BackendUnavailable(CrenelError):
    """This back end does not work on this machine, though another may."""


class HandshakeError(Exception):
    """Init ended or stayed silent. The argument is its error output, or its loader's."""


def ask(init: MessageChannel, kind: str, **fields: object) -> Message:
    """Sends init a request before the command starts, and returns its answer."""
    init.send(kind, (), **fields)
    try:
        report = init.receive()
    except EOFError:
        raise CrenelError("the sandbox ended while it was starting") from None
    if report["kind"] == "failed":
        raise CrenelError(report["error"])
    return report


class Backend(Protocol):
    name: BackendName
    image: str | None
    image_id: str | None
    environment: Mapping[str, str]
    """What the command's environment starts from."""
    default_command: Sequence[str]
    mounts: Sequence[Mount]
    """The host's folders that this back end shows, besides those that every sandbox has."""

    @property
    def relayed(self) -> bool:
        """Tells whether init's descriptors are local adapters for those in the sandbox."""
        ...

    def start(self, init: list[str], mounts: list[Mount], live: Path) -> None:
        """Begins to start init as PID 1, with loopback only. `live` is the run's live folder."""

    def connect(self) -> Handshake:
        """Waits for init's handshake."""
        ...

    def remove(self) -> None:
        """Ends the sandbox, at whatever stage it is."""
