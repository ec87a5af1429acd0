"""Waits until a zone's server is ready. `guest/awaited_ports.py` says what that takes."""

import asyncio
from collections.abc import Sequence

from ...guest.protocol import AwaitPorts, PortsReady
from ..init_client import InitClient


async def until_listening(init: InitClient, ports: Sequence[int], exposed: Sequence[int]) -> None:
    """Returns once the zone answers at each port. Cancel it if the zone ends first.

    At a port that its image exposes, a server on loopback only does not count. MongoDB's image runs
    one there, with no password, while it sets its data up.
    """
    ready = asyncio.Event()
    init.subscribe(PortsReady, lambda _: ready.set())
    init.tell(AwaitPorts(ports=[*ports], exposed=[*exposed]))
    await ready.wait()
