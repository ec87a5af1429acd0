"""Makes one zone's connections to the others, through their inits."""

import socket
from typing import TYPE_CHECKING

from ...record.events import ZoneConnected
from ..console import writable

if TYPE_CHECKING:
    from ..supervised_sandbox import SupervisedSandbox


class ZoneLinks:
    """No socket of one zone's network ever enters another: the proxy relays between the two."""

    def __init__(self, client: "SupervisedSandbox") -> None:
        self._client = client
        self._reached: set[tuple[str, int]] = set()

    def is_on_loopback(self, zone: str, port: int) -> bool:
        return port in self._client.run.sandboxes[zone].init.loopback_only

    async def dial(self, zone: str, port: int) -> socket.socket:
        """Connects to a port that a zone lists, or raises `OSError`.

        It waits for a zone that is still starting. The client's own `connect` has succeeded by now,
        so a script that waits for the port has gone on.
        """
        client = self._client
        if port not in client.settings.policy.zones[zone]:
            raise PermissionError(f"the zone {zone} does not list that port")
        server = client.run.sandboxes[zone]
        await server.init.start_is_over.wait()
        if server.stdio_server and server.init.is_running:
            made = await server.stdio_server.connect(str(client.name))
        elif not (made := await server.init.dial(port, for_zone=True)):
            why = "listens there no longer" if server.init.is_running else "has ended"
            raise ConnectionError(f"the zone {zone} {why}. See `crenel logs --zone {zone}`")
        await writable(made.fileno())  # Its backlog may be full.
        if (zone, port) not in self._reached:
            self._reached.add((zone, port))
            message = f"{client.name} connected to {zone}:{port}"
            client.recorder.event(ZoneConnected(msg=message, to_zone=zone, port=port))
        return made
