"""Turns the dev container, or the project's own service, into the keys of `main`."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ..util.text import first_few
from .host_names import LOOPBACK, ZoneHosts
from .project_files import ProjectFiles
from .sandbox_keys import SandboxKeys
from .tree import KeyTree
from .withheld import ZONE_PASSWORD

# Only root can listen below this on the host.
_FIRST_FREE_PORT = 1024


class MainKeys(SandboxKeys):
    def __init__(self, service: KeyTree, inner_workspace: str | None, files: ProjectFiles) -> None:
        super().__init__("main", files)
        self._service = service
        self._places = {inner_workspace: files.workspace} if inner_workspace else {}
        """The path on the host, and so in the sandbox, of each place of the project's files."""
        left_out: list[str] = []
        for target, (source, _) in service.get("volumes", {}).items():
            if isinstance(source, Path) and files.has(source):
                self._places[target] = source
            elif source and source != files.workspace.parent:
                left_out.append(target)
        if left_out:
            self.note(f"no mount is carried over: {first_few(left_out, 10)}")

    def add_environment(
        self, hosts: ZoneHosts, local: Mapping[int, str], zones_have: Collection[str]
    ) -> None:
        """Adds the service's variables, and of those in its files the ones that are about zones.

        `local` has the zone that the service would find at each port of its loopback.
        """
        in_files: dict[str, str] = self._service.get("file_variables", {})
        variables = {
            name: value
            for name, value in in_files.items()
            if name in zones_have or hosts.named_in(name, hosts.rewritten(name, value, local))
        }
        variables |= self._service.get("environment", {})
        # A program that reads `.env` itself prefers a variable that is set already.
        variables = dict.fromkeys(self._files.withheld.replaced_names(), ZONE_PASSWORD) | variables
        if rest := [name for name in in_files if name not in variables]:
            self.note(f"not copied from env_file: {first_few(rest)}")
        self.add_variables({k: self._relocated(v) for k, v in variables.items()}, hosts, local)
        if local:
            places = first_few([f"{zone}:{port}" for port, zone in local.items()])
            stale = [name for name, value in variables.items() if value in LOOPBACK]
            check = f". Check {first_few(stale)}" if stale else ""
            self.note(f"what was at localhost is at {places}{check}")

    def _relocated(self, value: str) -> str:
        """Returns a list of paths with each of the project's as it is in the sandbox."""

        def moved(path: re.Match[str]) -> str:
            inner = Path(path[0])
            if not inner.is_relative_to(self._files.workspace):
                for place in map(str, (inner, *inner.parents[:-1])):
                    if place in self._places:
                        return str(self._places[place] / inner.relative_to(place))
            return path[0]

        return (
            re.sub(r"(?<![^:])/(?!/)[^:]{1,255}(?![^:])", moved, value)
            if value[:1] == "/"
            else value
        )

    def add_ports(self, local: Collection[int]) -> None:
        taken: set[int] = set()
        for port in self._service.get("ports", ()):
            if not port.pairs():
                self.note(f"{port.inner}/{port.protocol} is left out: it is not a few TCP ports")
            for outer, inner in port.pairs():
                if outer < _FIRST_FREE_PORT:
                    self.note(f"the port {outer} is left out: only root can publish it")
                elif inner not in local and outer not in taken:
                    taken.add(outer)
                    self.add("ports", f"{outer}:{inner}")
