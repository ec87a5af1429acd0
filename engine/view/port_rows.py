"""Lists and words a sandbox's ports, for `crenel publish` and the dashboard."""

from collections.abc import Callable, Sequence

from ..control.messages import SandboxPort, Status
from ..model.zones import MAIN, of_zone, zone_of
from .rows import Listed, RowFilter


class PortRows(Listed[SandboxPort]):
    def __init__(self, ports: Callable[[], Sequence[SandboxPort]], query: RowFilter) -> None:
        super().__init__()
        self._ports, self._query = ports, query

    def advance(self) -> bool:
        self.items = [port for port in self._ports() if self.matches(port, self._query)]
        return False

    def matches(self, row: SandboxPort, query: RowFilter) -> bool:
        return query.matches(
            f"{row['port']} {address_of(row)} {row['command']}", {"zone": zone_of(row)}
        )

    def bookmark(self, number: int) -> Callable[[], int]:
        key = _key(self[number]) if number in self.numbers else None
        return lambda: next((i for i, row in enumerate(self.items) if _key(row) == key), number)


def _key(port: SandboxPort) -> tuple[str, int]:
    return zone_of(port), port["port"]


def unpublished(status: Status | None) -> list[SandboxPort]:
    """Returns those of `main`. One key must not publish a database that was never chosen."""
    ports = status.get("ports", ()) if status else ()
    return [port for port in ports if not port["host_port"] and zone_of(port) == MAIN]


def address_of(port: SandboxPort) -> str:
    """Returns where the host reaches a port. It is empty if the port is not published."""
    return f"127.0.0.1:{port['host_port']}" if port["host_port"] else ""


def published_line(port: SandboxPort) -> str:
    line = f"port {port['port']}{of_zone(port)} is published on {address_of(port)}"
    return line if port["listening"] else f"{line}. Nothing listens on it yet"
