"""Publishes ports of the sandbox on the host's loopback."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress

from ..proxy.reset import reset
from ..util.errors import error_context
from .console import writable
from .init_client import InitClient

READ_SIZE = 1 << 16


type PublishedPorts = list[tuple[socket.socket, int]]
"""Each listener on the host, and its port in the sandbox."""


def bind(ports: Sequence[tuple[int, int]]) -> PublishedPorts:
    """Listens on each port at once, so that one in use stops the run before it starts."""
    published: PublishedPorts = []
    for outer, inner in ports:
        with error_context(f"cannot publish on port {outer}", OSError):
            published.append((socket.create_server(("127.0.0.1", outer)), inner))
    return published


async def serve(listener: socket.socket, port: int, init: InitClient) -> None:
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
