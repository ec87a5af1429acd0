"""Knows which ports listen in the sandbox, and publishes ports on the host's loopback."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..control.messages import SandboxPort
from ..guest.protocol import Listening
from ..proxy.reset import reset
from ..record.events import PortPublished
from ..record.writer import Recorder
from ..util.errors import CrenelError, error_context
from .console import writable
from .init_client import InitClient

READ_SIZE = 1 << 16


type PublishedPorts = list[tuple[socket.socket, int]]
"""Each listener on the host, and its port in the sandbox."""


def bind(ports: Sequence[tuple[int, int]]) -> PublishedPorts:
    """Listens on each port at once, so that one in use stops the run before it starts."""
    return [(_listen(outer), inner) for outer, inner in ports]


class PortForwarder:
    def __init__(self, bound: PublishedPorts, recorder: Recorder, init: InitClient) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.published = {listener.getsockname()[1]: port for listener, port in bound}
        """The sandbox's port for each of the host's."""
        self._bound, self._recorder, self._init = bound, recorder, init
        self._listening: dict[int, str] = {}
        self._serving: list[asyncio.Task[None]] = []
        self._is_open = False
        init.subscribe(Listening, self._note_listening)

    def start(self) -> None:
        self._is_open = True
        for listener, port in self._bound:
            self._forward(listener, port)

    def close(self) -> None:
        self._is_open = False
        for task in self._serving:
            task.cancel()

    def publish(self, port: int, host_port: int | None) -> SandboxPort:
        """Publishes a port, unless that has been done. For `host_port`, see `Publish`."""
        if not self._is_open:
            raise CrenelError("the run's own command has not begun, or has ended")
        for outer, inner in self.published.items():
            if inner == port and host_port in (outer, None):
                return self._described(port, outer)
            if outer == host_port:
                raise CrenelError(
                    f"cannot publish on port {outer}: it leads to port {inner} already"
                )
        listener = _listen(host_port) if host_port else _listen_near(port)
        self._forward(listener, port)
        self.on_change()
        return self._described(port, listener.getsockname()[1])

    def ports(self) -> list[SandboxPort]:
        unpublished = self._listening.keys() - self.published.values()
        pairs = [(port, outer) for outer, port in self.published.items()]
        pairs += ((port, 0) for port in unpublished)
        return [self._described(port, outer or None) for port, outer in sorted(pairs)]

    def _described(self, port: int, host_port: int | None) -> SandboxPort:
        listening, command = port in self._listening, self._listening.get(port, "")
        found = SandboxPort(port=port, host_port=host_port, listening=listening, command=command)
        return self._recorder.in_zone(found)

    def _forward(self, listener: socket.socket, port: int) -> None:
        outer: int = listener.getsockname()[1]
        self.published[outer] = port
        message = f"port {port} is published on 127.0.0.1:{outer}"
        self._recorder.event(PortPublished(msg=message, port=port, host_port=outer))
        self._serving.append(asyncio.create_task(_serve(listener, port, self._init)))

    def _note_listening(self, report: Listening) -> None:
        known, self._listening = self._listening, {}
        for port, serial in report.ports:
            cause = self._init.cause_of(serial)
            self._listening[port] = cause.command if cause else known.get(port, "")
        self.on_change()


def _listen(port: int) -> socket.socket:
    with error_context(f"cannot publish on port {port}", OSError):
        return socket.create_server(("127.0.0.1", port))


def _listen_near(port: int) -> socket.socket:
    """Listens on the port, or on any other if that is in use or privileged."""
    with suppress(CrenelError):
        return _listen(port)
    return _listen(0)


async def _serve(listener: socket.socket, port: int, init: InitClient) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            if inner := await init.dial(port):
                await writable(inner.fileno())
                inner_reader, inner_writer = await asyncio.open_connection(sock=inner)
                await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))
                inner_writer.close()
        writer.close()

    await (await asyncio.start_server(relay, sock=listener)).serve_forever()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while (data := await reader.read(READ_SIZE)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
        if not writer.is_closing():
            writer.write_eof()
    except OSError:
        reset(writer.transport)
