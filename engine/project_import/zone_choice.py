"""Decides which services become zones, and which are the project's own code."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from ..util.errors import CrenelError, unknown
from .dockerfiles import image_build
from .known_images import UNKNOWN_IMAGE, KnownImage, is_console, known_image
from .project_files import ProjectFiles
from .tree import KeyTree, as_map, is_on

_PROJECT_FILES = (
    *("package.json", "pyproject.toml", "requirements.txt", "go.mod", "Cargo.toml", "Gemfile"),
    *("composer.json", "pom.xml", "build.gradle", "mix.exs"),
)


def image_of(name: str, service: KeyTree, files: ProjectFiles) -> KnownImage:
    """Returns what is known of the service's image, or of the one that its build starts from."""
    if "build" in service:
        notes = dict(files.notes)  # Those of a build matter only once it is carried over.
        try:
            with suppress(CrenelError):
                return known_image(image_build(name, service["build"], files).base_image)
        finally:
            files.notes = notes
    return known_image(service.get("image", ""))


def own_services(services: Mapping[str, KeyTree], files: ProjectFiles) -> list[str]:
    """Returns the services that run the project's code, the likeliest to be its app first."""
    built = {each.get("image") for each in services.values() if "build" in each} - {None}
    found = [
        name
        for name, each in services.items()
        if image_of(name, each, files) is UNKNOWN_IMAGE
        and ("build" in each or each.get("image") in built or _mounts_code(each, files))
    ]

    def rank(name: str) -> tuple[bool, ...]:
        each = services[name]
        is_at_top = each.get("build", {}).get("context") == files.workspace
        needs_zones = any(other not in found for other in each.get("depends_on", ()))
        return "profiles" not in each, needs_zones, "ports" in each, is_at_top

    return sorted(found, key=rank, reverse=True)


def _mounts_code(service: KeyTree, files: ProjectFiles) -> bool:
    sources = (volume.source for volume in service.get("volumes", {}).values())
    return any(
        source == files.workspace or any(os.path.lexists(source / n) for n in _PROJECT_FILES)
        for source in sources
        if isinstance(source, Path) and files.has(source)
    )


def dependencies(service: KeyTree) -> list[str]:
    linked = (link.partition(":")[0] for link in service.get("links", ()))
    return [*dict.fromkeys([*service.get("depends_on", ()), *linked])]


def network_owner(service: KeyTree) -> str | None:
    """Returns the service whose network this one joins."""
    kind, _, name = service.get("network_mode", "").partition(":")
    return name if kind == "service" else None


def with_dependencies(names: Collection[str], services: Mapping[str, KeyTree]) -> set[str]:
    found, waiting = set[str](), [*names]
    while waiting:
        if (name := waiting.pop()) in services and name not in found:
            found.add(name)
            waiting += [*dependencies(services[name]), network_owner(services[name]) or name]
    return found


def reasons_to_leave_out(
    services: Mapping[str, KeyTree],
    own: Collection[str],
    asked: Collection[str],
    started: Collection[str],
) -> dict[str, str]:
    """Says why, for each service that is to be no zone. `asked` overrules most reasons."""
    for name in asked:
        if name not in services:
            raise unknown("service", name, services)
    reasons: dict[str, str] = {}
    for name, service in services.items():
        needed = [other for other in dependencies(service) if other in own and other not in asked]
        if _needs_the_host(service):
            reasons[name] = "it needs the Docker socket, a device or privileges"
        elif name in asked:
            continue
        elif name in own:
            reasons[name] = "it runs the project's own code"
        elif name not in started:
            profiles = ", ".join(service.get("profiles", ()))
            reasons[name] = f"it is in the profile {profiles}" if profiles else "nothing starts it"
        elif is_console(service.get("image", "")):
            reasons[name] = "it is for a person's browser"
        elif needed:
            reasons[name] = f"it needs {needed[0]}, and a zone cannot reach main"
    return reasons


def is_started(service: KeyTree, profiles: Collection[str]) -> bool:
    """Says whether `docker compose up` starts the service."""
    if "0" in (service.get("scale"), as_map(service.get("deploy")).get("replicas")):
        return False
    listed: list[str] = service.get("profiles", [])
    return not listed or "*" in profiles or any(each in profiles for each in listed)


def _needs_the_host(service: KeyTree) -> bool:
    volumes = service.get("volumes", {}).items()
    ends = (str(end) for target, volume in volumes for end in (target, volume.source))
    has_socket = any(end.endswith(("docker.sock", "podman.sock")) for end in ends)
    return has_socket or is_on(service.get("privileged")) or bool(service.get("devices"))
