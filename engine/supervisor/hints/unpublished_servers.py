"""Explains in the exit summary why the host could not open a server that the command announced.

Tests start many servers that nobody wants to open. So only one whose address was printed counts.
"""

from collections.abc import Collection

from ...guest.protocol import ServerStarted
from ...util.patterns import lazy_pattern
from ...util.text import counted
from ..init_client import InitClient
from .output import OutputWindow

# More would make a line that nobody reads.
PORTS_SHOWN = 5

# Vite and others print the port in a colour of its own.
_URL = lazy_pattern(
    rb"://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?]):(?:\x1b\[[\d;]{0,16}m){0,2}(\d{1,5})(?=\D)"
)


class UnpublishedServers:
    def __init__(self, init: InitClient, published: Collection[int]) -> None:
        """`published` holds the sandbox's ports that the host reaches."""
        self._published = published
        self._listening: set[int] = set()
        self._printed: set[int] = set()
        init.subscribe(ServerStarted, lambda report: self._listening.add(report.port))

    def read(self, output: OutputWindow) -> None:
        self._printed.update(map(int, _URL.findall(output.data, output.start)))

    def warnings(self) -> list[str]:
        ports = sorted((self._listening & self._printed).difference(self._published))[:PORTS_SHOWN]
        if not ports:
            return []
        options = " ".join(f"-p {port}:{port}" for port in ports)
        return [
            f"the command started {counted(len(ports), 'server')} on the sandbox's own localhost, "
            f"which the host cannot open. To open it in your browser, run with: {options}"
        ]
