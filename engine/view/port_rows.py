"""Lists and words a sandbox's ports, for `crenel publish` and the dashboard."""

from collections.abc import Callable, Sequence

from ..control.messages import SandboxPort, Status
from ..model.zones import of_zone
from .rows import Listed, RowFilter


class PortRows(Listed[SandboxPort]):
    def __init__(self, ports: Callable[[], Sequence[SandboxPort]], query: RowFilter) -> None:
        super().__init__()
        self._ports, self._query = ports, query

    def advance(self) -> bool:
        self.items = [port for port in self._ports() if self.matches(port, self._query)]
        return False

    def matches(self, row: SandboxPort, query: RowFilter) -> bool:
        return query.matches(f"{row['port']} {address_of(row)} {row['command']}", {})

    def bookmark(self, number: int) -> Callable[[], int]:
        port = self[number]["port"] if number in self.numbers else None
        return lambda: next((i for i, row in enumerate(self.items) if row["port"] == port), number)


def unpublished(status: Status | None) -> list[SandboxPort]:
    return [port for port in (status.get("ports", ()) if status else ()) if not port["host_port"]]


def address_of(port: SandboxPort) -> str:
    """Returns where the host reaches a port. It is empty if the port is not published."""
    return f"127.0.0.1:{port['host_port']}" if port["host_port"] else ""


def published_line(port: SandboxPort) -> str:
    line = f"port {port['port']}{of_zone(port)} is published on {address_of(port)}"
    return line if port["listening"] else f"{line}. Nothing listens on it yet"
