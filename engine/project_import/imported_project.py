"""Works out `main` and the zones from a project's `devcontainer.json` and Compose files."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ..model.zones import ZONE_LIMIT
from ..util.errors import CrenelError, error_context, unknown
from . import zone_choice
from .compose import ComposeProject, find_compose_files
from .devcontainer import DevContainer, find_devcontainer, read_devcontainer
from .dockerfiles import ImageBuild, image_build
from .host_names import ZoneHosts, zone_names
from .main_keys import MainKeys
from .project_files import ProjectFiles
from .tree import KeyTree, merged
from .zone_keys import ZoneKeys, give_passwords, zone_variables


class ImportedProject:
    """Reads the `given` files, or else those in their usual places. It writes and runs nothing."""

    def __init__(self, workspace: Path, given: Sequence[Path], asked: Sequence[str]) -> None:
        self.files = files = ProjectFiles(workspace)
        self.zones: dict[str, KeyTree] = {}
        self.builds: dict[str, ImageBuild] = {}
        """What each zone that has a Dockerfile builds."""
        self.main_build: ImageBuild | None = None
        self.container, paths = _sources([files.workspace / path for path in given], files)
        compose = ComposeProject(paths, files) if paths else None
        self._services = compose.services if compose else {}
        if asked and not self._services:
            raise CrenelError("--service names a service of a Compose file, and none is read here")
        with error_context(", ".join(files.sources)):
            self._app, chosen = self._choose(asked, compose.profiles if compose else [])
            self._images = {n: zone_choice.image_of(n, self._services[n], files) for n in chosen}
            self._names = zone_names(chosen)
            self._hosts = ZoneHosts(self._names, self._services)
            self._named_ports = self._ports_in_variables()
            self._add_zones()
            self.main = self._main()

    def _choose(self, asked: Sequence[str], profiles: list[str]) -> tuple[str | None, list[str]]:
        """Returns the service whose place `main` takes, and those that become zones."""
        services, container = self._services, self.container
        own = zone_choice.own_services(services, self.files)
        app = container.service_name if container else None
        if app and app not in services:
            raise unknown("service", app, services)
        app = app or next((name for name in own if name not in asked), None)
        started = [n for n, each in services.items() if zone_choice.is_started(each, profiles)]
        if container and container.run_services is not None and container.compose_files:
            started = container.run_services
        started = zone_choice.with_dependencies([*started, *asked, app or ""], services)
        reasons = zone_choice.reasons_to_leave_out(services, [*own, app or ""], asked, started)
        chosen = [name for name in services if name != app and name not in reasons]
        needed = zone_choice.with_dependencies([*asked, app or ""], services)
        for name in sorted(chosen, key=lambda name: name not in needed)[ZONE_LIMIT:]:
            reasons[name] = f"a run has at most {ZONE_LIMIT}"
        for name, reason in reasons.items():
            if name != app:
                self.files.note(name, f"not a zone: {reason}")
        if app and not (container and container.service_name):
            self.files.note(app, "not a zone: main takes its place, with its variables and ports")
        return app, [name for name in chosen if name not in reasons]

    def _add_zones(self) -> None:
        for name, image in self._images.items():
            give_passwords(name, self._services[name], image, self.files)
        for name in self._images:
            try:
                self.zones[self._names[name]] = self._zone(name)
            except CrenelError as error:
                self.files.note(name, f"not a zone: {error}")
        for keys in self.zones.values():
            if needed := [zone for zone in keys.pop("depends_on") if zone in self.zones]:
                keys["depends_on"] = needed
        try:
            TopologicalSorter({z: k.get("depends_on", ()) for z, k in self.zones.items()}).prepare()
        except CycleError as error:
            raise CrenelError(f"depends_on goes round: {' → '.join(error.args[1][::-1])}") from None

    def _zone(self, name: str) -> KeyTree:
        service, zone, image = self._services[name], self._names[name], self._images[name]
        keys = ZoneKeys(name, service, image, self.files)
        keys.add_program(self._hosts)
        keys.add_limits(service)
        if "build" in service:
            self.builds[zone] = image_build(name, service["build"], self.files)
        conditions = (each.get("depends_on", {}).get(name) for each in self._services.values())
        if "service_completed_successfully" in conditions:
            keys.keys["job"] = True
        else:
            keys.add_ports(self._named_ports.get(zone, ()))
        keys.add_volumes()
        keys.add_variables(zone_variables(service, image), self._hosts, {})
        keys.note_the_rest(service)
        if zone != name:
            keys.note(f"its zone, and so its host name, is {zone}")
        needed = (self._names.get(other) for other in zone_choice.dependencies(service))
        return keys.keys | {"depends_on": [*filter(None, needed)]}

    def _ports_in_variables(self) -> dict[str, list[int]]:
        """Returns the ports at which the services' variables say that each zone is."""
        found: dict[str, list[int]] = {}
        for each in (*self._services.values(), self.container.service if self.container else {}):
            for name, value in each.get("environment", {}).items():
                for zone, port in self._hosts.named_in(name, value):
                    found.setdefault(zone, []).extend([port] if port else [])
        return found

    def _main(self) -> KeyTree:
        container = self.container
        app = self._services.get(self._app or "", {})
        # The image of an app's service is for production. Only a dev container's is for working in.
        if not (container and container.service_name):
            app = {key: app[key] for key in _FROM_AN_APP if key in app}
        service: KeyTree = merged(app, container.service if container else {})
        keys = MainKeys(service, container.inner_workspace if container else None, self.files)
        if "build" in service:
            try:
                self.main_build = image_build("main", service["build"], self.files)
            except CrenelError as error:
                keys.note(f"the build is left out: {error}")
        elif "image" in service:
            keys.add("image", service["image"])
        local = self._at_loopback()
        zones_have = {name for zone in self.zones.values() for name in zone.get("env", ())}
        keys.add_environment(self._hosts, local, zones_have)
        keys.add_ports(local)
        keys.add_limits(service)
        keys.note_the_rest(service, also=["entrypoint"])
        return keys.keys

    def _at_loopback(self) -> dict[int, str]:
        """Returns the zone that the project's code found at each port of its own loopback."""

        def network(name: str) -> str:
            return zone_choice.network_owner(self._services[name]) or name

        found: dict[int, str] = {}
        for name, zone in self._names.items():
            ports: list[int] = self.zones.get(zone, {}).get("listen", [])
            if self._app and network(name) == network(self._app):
                found |= dict.fromkeys(ports, zone)
            elif not self._app:  # It ran on the host, and used the published ports.
                published = (
                    p for each in self._services[name].get("ports", ()) for p in each.pairs()
                )
                found |= {inner: zone for _, inner in published if inner in ports}
        return found


_FROM_AN_APP = ("environment", "file_variables", "ports", "volumes", "extra_hosts")


def _sources(given: Sequence[Path], files: ProjectFiles) -> tuple[DevContainer | None, list[Path]]:
    """Returns the dev container, and the Compose files to read: its own, if it has any."""
    containers = [path for path in given if path.suffix in (".json", ".jsonc")]
    if len(containers) > 1:
        raise CrenelError("--from takes one devcontainer.json, and any number of Compose files")
    path = next(iter(containers), None) if given else find_devcontainer(files)
    container = read_devcontainer(path, files) if path else None
    paths = [*(container.compose_files if container else ())]
    paths += [each for each in given if each not in containers]
    if given:
        return container, paths
    usual = find_compose_files(files.workspace)
    if paths and usual and usual[0] not in paths:
        files.note(usual[0].name, "not read: the dev container names other Compose files")
    return container, paths or usual
