"""Defines how a supervisor reaches init: by descriptors that init passes out, or by the relay."""

import socket
from typing import NamedTuple

from ..guest.channel import MessageChannel
from ..guest.message import Message
from ..process.replies import expect

# Far longer than a loaded machine takes to start a sandbox.
START_TIMEOUT = 60


class InitConnection(NamedTuple):
    channel: MessageChannel
    resolver: socket.socket
    listener: socket.socket
    """These two are those of `network.open_sockets`."""
    relayed: bool = False
    """Whether init's descriptors are local adapters for those in the sandbox."""

    @classmethod
    def passed(cls, channel: MessageChannel, fds: list[int]) -> "InitConnection":
        resolver, listener = fds
        return cls(channel, socket.socket(fileno=resolver), socket.socket(fileno=listener))


class HandshakeError(Exception):
    """Init ended or stayed silent. The argument is its error output, or its loader's."""


def ask[M: Message](init: MessageChannel, request: Message, answer: type[M]) -> M:
    """Sends init a request before the command starts, and returns its answer."""
    init.send(request)
    return expect(init, answer, "the sandbox ended while it was starting")
