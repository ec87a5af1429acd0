"""Explains in the exit summary what the command missed that only the host has."""

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...guest.protocol import DisksSought, ServerSought
from ...record.events import CommandFields
from ...util.local_files import find_local
from ...util.patterns import lazy_pattern
from ...util.text import escape_controls, first_lines
from ..init_client import InitClient
from ..processes import ProcessRecorder

# More would push the command's own output off the screen.
SUMMARY_LINES = 5

# For an image. Otherwise, the host's file shows whether a program is set-user-ID or set-group-ID.
_GAIN_PRIVILEGES = ("sudo", "su", "doas", "pkexec")
# Libraries try these unasked, and do without: name caches, logs, desktop buses, sound, printing.
_OPTIONAL = lazy_pattern(
    r"/dev/log|(?:/var)?/(?:run|lib)/(?:user/\d+/)?"
    r"(?:nscd|sss|systemd|dbus|bus|avahi-daemon|cups|pulse|pipewire|at-spi|samba)\b.*"
)
_TCP_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# A listener's port, in either table.
_LISTENER = lazy_pattern(r":([0-9A-F]{4}) 0+:0000 0A ")


class HostOnlyHints:
    def __init__(
        self,
        init: InitClient,
        processes: ProcessRecorder,
        published: Collection[int],
        has_image: bool,
        zone_ports: Mapping[str, Collection[int]],
    ) -> None:
        """`published` holds the host's ports on which this run itself listens."""
        self._published, self._has_image = published, has_image
        self._zone_at = {str(port): name for name, ports in zone_ports.items() for port in ports}
        self._missed: dict[str, None] = {}
        self._started: dict[str, None] = {}
        """The places where the command found no server at first, and then one of its own."""
        self._wanted_root: str | None = None
        self._plain: set[str] = set()
        """The host's programs that have failed, and gain no privileges."""
        self._wanted_disks = False
        init.subscribe(ServerSought, self._sought)
        init.subscribe(DisksSought, self._sought_disks)
        processes.on_failure.append(self._failed)

    def warnings(self) -> list[str]:
        what = "is the sandbox's own, and had no server"
        ports = [
            f"localhost:{port} {what}. Point the command at the zone, {name}:{port}"
            for port, name in self._zone_at.items()
            if port in self._missed
        ]
        ports += self._port_lines((at for at in self._missed if at not in self._zone_at), what)
        lines = first_lines([*ports, *self._socket_lines()], SUMMARY_LINES)
        if self._wanted_root:
            where = "in the image, with --dockerfile" if self._has_image else "on the host"
            lines.append(
                f"{self._wanted_root} cannot gain privileges in the sandbox; "
                f"install system packages {where}, and run other such steps on the host"
            )
        if self._wanted_disks:
            lines.append(
                "a program looked for the machine's disks. The sandbox has no block device; "
                "run that step on the host"
            )
        return lines

    def _sought_disks(self, _: DisksSought) -> None:
        self._wanted_disks = True

    def _sought(self, report: ServerSought) -> None:
        if report.found:
            self._missed.pop(report.place, None)
            self._started[report.place] = None
        else:
            self._missed[report.place] = None

    def _failed(self, command: CommandFields, _code: int) -> None:
        program = command["program"]
        if (name := os.path.basename(program)) in _GAIN_PRIVILEGES:
            self._wanted_root = name
        elif not self._has_image and program.startswith("/usr/") and program not in self._plain:
            found = find_local(Path(program), ())
            if found and found[1] & (stat.S_ISUID | stat.S_ISGID):
                self._wanted_root = name
            elif found:
                self._plain.add(program)

    def about_second_servers(self) -> list[str]:
        """Names the host's servers beside which a client, finding none, has started its own."""
        lines = self._port_lines(self._started, "got a new server, which is not the host's")
        return first_lines(lines, SUMMARY_LINES)

    def _port_lines(self, places: Iterable[str], what: str) -> list[str]:
        ports = [int(place) for place in places if place.isdecimal()]
        listening = _host_ports().difference(self._published) if ports else ()
        return [
            f"localhost:{port} {what}. If the command may do all that the host's server allows, "
            f"point it at host.test:{port} with: --add-host host.test:127.0.0.1 "
            f"--allow host.test:{port} --rule 'net allow_tcp \"host.test:{port}\"'"
            for port in ports
            if port in listening
        ]

    def _socket_lines(self) -> list[str]:
        return [
            f"{escape_controls(path)} is a socket of the host, which no sandbox can reach. Start "
            "that server inside, reach it over TCP with --add-host, or run that step on the host"
            for path in self._missed
            if path.startswith("/") and not _OPTIONAL.fullmatch(path) and _is_socket(path)
        ]


def _host_ports() -> set[int]:
    """Returns the TCP ports that listen on the host, without a connection to any. Linux only."""
    ports: set[int] = set()
    for table in _TCP_TABLES:
        with suppress(OSError):
            ports.update(int(port, 16) for port in _LISTENER.findall(table.read_text()))
    return ports


def _is_socket(path: str) -> bool:
    return bool(found := find_local(Path(path), ())) and stat.S_ISSOCK(found[1])
