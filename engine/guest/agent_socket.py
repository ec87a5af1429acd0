"""Listens at the sandbox's `SSH_AUTH_SOCK`, and hands each client to the supervisor."""

import select
import socket
from contextlib import suppress

from .channel import MessageChannel
from .network import BACKLOG
from .protocol import AgentClient


class AgentSocket:
    def __init__(self, path: str, channel: MessageChannel, poller: "select.poll") -> None:
        self._channel, self._poller = channel, poller
        self._wanted = 0
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self.listener.bind(path)
        self.listener.listen(BACKLOG)

    def want(self, count: int) -> None:
        """Changes how many more clients the supervisor takes. The rest wait in the backlog."""
        self._wanted += count
        self._poller.register(self.listener, select.POLLIN if self._wanted else 0)

    def accept(self) -> None:
        with suppress(OSError):
            self._channel.hand_over(AgentClient(fds=[self.listener.accept()[0].detach()]))
            self.want(-1)
