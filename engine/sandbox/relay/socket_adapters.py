"""Adapts unnamed socket pairs, so that the supervisor can use them as the sandbox's sockets.

Each has the few methods that the supervisor calls on the real one.
"""

import json
import socket
from contextlib import suppress
from typing import Any

from ...guest.channel import READ_SIZE, Message, MessageChannel

# The messages that may bring descriptors. The host's end holds those until it has a receipt.
KINDS_WITH_FDS = ("ready", "started", "dial")


class RelayChannel(MessageChannel):
    """Takes the place of the channel to init, and confirms the receipt of descriptors."""

    def receive(self) -> Message:
        message = super().receive()
        if message["kind"] in KINDS_WITH_FDS:
            with suppress(OSError):
                self.send("taken")
        return message


class Resolver(socket.socket):
    """Acts as the DNS socket. Each packet is the relay's message for one query or answer."""

    def recvfrom(self, *_: Any) -> tuple[bytes, Any]:
        message = json.loads(self.recv(READ_SIZE))
        return bytes.fromhex(message["data"]), message["asker"]

    def sendto(self, data: Any, *asker: Any) -> int:
        message = {"kind": "dns", "data": bytes(data).hex(), "asker": asker[-1]}
        return self.send(json.dumps(message).encode())


class Listener(socket.socket):
    """Acts as the proxy's listener. Each packet brings a connection, and its local address."""

    def accept(self) -> tuple[socket.socket, Any]:
        packet, fds, _, _ = socket.recv_fds(self, READ_SIZE, 1)
        with suppress(OSError):
            self.send(b"taken")
        if not fds:
            raise OSError("out of descriptors")
        client = _Accepted(fileno=fds[0])
        client.set_inheritable(False)
        client.local = tuple(json.loads(packet))
        return client, None


class _Accepted(socket.socket):
    local: tuple[str, int]

    def getsockname(self) -> tuple[str, int]:
        return self.local
