"""Defines how a supervisor reaches init: by descriptors that init passes out, or by the relay."""

import socket
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..guest.channel import MessageChannel
from ..guest.protocol import Inspect, Inspection
from ..process.spawn import expect

# Far longer than a loaded machine takes to start a sandbox.
START_TIMEOUT = 60


class InitConnection(NamedTuple):
    channel: MessageChannel
    resolver: socket.socket
    listener: socket.socket
    """These two are those of `network.open_sockets`."""
    relayed: bool = False
    """Whether init's descriptors are local adapters for those in the sandbox."""
    notices: MessageChannel | None = None
    """Brings `Disconnected` and `Reconnected`, from a relay that reconnects."""
    secret_files: MessageChannel | None = None
    """Brings each `SecretFileContent` and `SecretWatchBehind`, from a relay."""

    @classmethod
    def passed(cls, channel: MessageChannel, fds: list[int]) -> "InitConnection":
        resolver, listener = fds
        return cls(channel, socket.socket(fileno=resolver), socket.socket(fileno=listener))


class HandshakeError(Exception):
    """Init ended or stayed silent. The argument is its error output, or its loader's."""


def inspect(init: MessageChannel, paths: Iterable[Path] = (), *, watch: bool = False) -> Inspection:
    """Asks init about paths and limits in the sandbox, before the command starts."""
    init.send(Inspect(paths=[*map(str, paths)], watch=watch))
    return expect(init, Inspection, "the sandbox ended while it was starting")
