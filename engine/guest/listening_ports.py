"""Reports the TCP ports that listen in the sandbox, whenever they change."""

import socket
import time
from contextlib import suppress

from .channel import MessageChannel
from .network import FALLBACK_PORTS, GATEWAY, PROXY_PORT
from .protocol import Listening

# Ports that are reported, and whose commands are remembered.
PORTS_LIMIT = 256
# Seconds from a `listen` to the look at the kernel's table, and between other looks.
_AFTER_LISTEN, _INTERVAL = 0.1, 1
# The table takes time in proportion to the machine's memory. Looks are this many such times apart.
_REST = 50

_LISTENING = b"0A"
# The addresses that `network.dial` reaches, as proc_net(5) writes them.
_SECOND = socket.inet_aton(GATEWAY)[::-1].hex().upper().encode()
BEYOND_LOOPBACK = (
    _SECOND,
    b"0000000000000000FFFF0000" + _SECOND,
    b"00000000",
    b"00000000000000000000000000000000",
)
_REACHED = (
    *BEYOND_LOOPBACK,
    b"0100007F",
    b"00000000000000000000000001000000",
    b"0000000000000000FFFF00000100007F",
)


class ListeningPorts:
    """Looks after each `listen`, and after any work while a port listens: a close has no event."""

    def __init__(self, channel: MessageChannel, captures: bool) -> None:
        """Unless init `captures` calls, it hears of no `listen`, and looks after all work."""
        self._channel, self._captures = channel, captures
        self._own = {PROXY_PORT, *(() if captures else FALLBACK_PORTS)}
        self._ports: list[int] = []
        self._owners: dict[int, int | None] = {}
        self._due: float | None = None
        self._not_before = self._worked_at = 0.0

    def note_listen(self, port: int, owner: int | None) -> None:
        """Takes the port of a `listen`, and the serial number of the command that called it."""
        if port in self._owners or len(self._owners) < PORTS_LIMIT:
            self._owners[port] = owner
        self._look_within(_AFTER_LISTEN)

    def look_if_due(self, worked_at: float) -> float | None:
        """Takes when a process last ran. Returns the seconds after which to call again, if any."""
        if worked_at != self._worked_at and (self._ports or not self._captures):
            self._look_within(_INTERVAL)
        self._worked_at = worked_at
        if self._due is None:
            return None
        if (left := self._due - time.monotonic()) > 0:
            return left
        cost = time.thread_time()
        ports = sorted(listening() - self._own)[:PORTS_LIMIT]
        self._due, self._not_before = None, time.monotonic() + _REST * (time.thread_time() - cost)
        self._owners = {port: self._owners.get(port) for port in ports}
        if ports != self._ports:
            self._ports = ports
            self._channel.send(Listening(ports=[*self._owners.items()]))
        return None

    def _look_within(self, seconds: float) -> None:
        due = max(time.monotonic() + seconds, self._not_before)
        self._due = min(due, self._due or due)


def listening(addresses: tuple[bytes, ...] = _REACHED) -> set[int]:
    ports: set[int] = set()
    for name in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{name}", "rb") as table:
            table.readline()
            for line in table:
                _, local, _, state, _ = line.split(None, 4)
                if state != _LISTENING:  # Those come first.
                    break
                address, _, port = local.partition(b":")
                if address in addresses:
                    ports.add(int(port, 16))
    return ports
