"""Adapts unnamed socket pairs, so that the supervisor can use them as the sandbox's sockets.

Each has the few methods that the supervisor calls on the real one.
"""

import select
import socket
from contextlib import suppress
from typing import Any

from ...guest.channel import READ_SIZE, Handover, Message, MessageChannel, decode, encode
from ...guest.protocol import Accepted, DnsPacket, InitReady
from ...process.spawn import expect
from ...util.errors import CrenelError
from ..transport import START_TIMEOUT, HandshakeError, InitConnection


class Receipt(Message):
    """Tells the host's end that a handover has arrived, so it may close its descriptors."""


class RelayChannel(MessageChannel):
    """Takes the place of the channel to init, and confirms the receipt of descriptors."""

    def receive(self) -> Message:
        message = super().receive()
        if isinstance(message, Handover):
            with suppress(OSError):
                self.send(Receipt())
        return message

    def handshake(self, timeout: float | None = START_TIMEOUT) -> InitConnection:
        if not (self.ready() or select.select([self.socket], [], [], timeout)[0]):
            raise HandshakeError
        try:
            resolver, listener, secret_files = expect(self, InitReady, "").fds
        except CrenelError as error:
            raise HandshakeError(str(error)) from None
        sockets = Resolver(fileno=resolver), Listener(fileno=listener)
        reports = MessageChannel(socket.socket(fileno=secret_files))
        return InitConnection(self, *sockets, relayed=True, secret_files=reports)


class Resolver(socket.socket):
    """Acts as the DNS socket. Each packet is the relay's message for one query or answer."""

    def recvfrom(self, *_: Any) -> tuple[bytes, Any]:
        query = decode(self.recv(READ_SIZE))
        assert isinstance(query, DnsPacket)
        return bytes.fromhex(query.data), (query.host, query.port)

    def sendto(self, data: Any, *asker: Any) -> int:
        host, port = asker[-1]
        return self.send(encode(DnsPacket(data=bytes(data).hex(), host=host, port=port)))


class Listener(socket.socket):
    """Acts as the proxy's listener. Each packet brings a connection, and its local address."""

    def accept(self) -> tuple[socket.socket, Any]:
        packet, fds, _, _ = socket.recv_fds(self, READ_SIZE, 1)
        with suppress(OSError):
            self.send(b"taken")
        if not fds:
            raise OSError("out of descriptors")
        client = _Client(fileno=fds[0])
        client.set_inheritable(False)
        accepted = decode(packet)
        assert isinstance(accepted, Accepted)
        client.local = accepted.host, accepted.port
        return client, None


class _Client(socket.socket):
    local: tuple[str, int]

    def getsockname(self) -> tuple[str, int]:
        return self.local
