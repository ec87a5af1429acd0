"""Ends a connection so that the other end cannot take it for a clean end."""

import socket
from asyncio import WriteTransport
from contextlib import suppress

from ..guest.mux import RESET_ON_CLOSE


def reset(transport: WriteTransport) -> None:
    with suppress(OSError, AttributeError):  # It is closed already.
        raw = transport.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    transport.abort()
