"""Tells whether a command that has an agent's name is the program that the user installed."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..agents.recognition import Invocation
from ..model import guest_paths
from ..model.project import former_workspace
from ..model.trusted_exec import TrustedExecutables
from .settings import Settings


class NotInstalled(Exception):
    """Says that the sandbox has no such program, so that the run will fail."""


def doubt_about(invocation: Invocation, settings: Settings) -> str:
    """Returns why a sandbox may have chosen the program, or "" if none can have.

    Every match on PATH counts, since the sandbox does not show all of the host's folders.
    """
    word = invocation.words[0]
    if invocation.toolchain:
        return f"{os.path.basename(word)} may run a package that a sandbox wrote"
    if settings.dockerfile or settings.image:
        source = settings.dockerfile.path if settings.dockerfile else settings.image
        return f"Crenel cannot tell what {word} is in the image of {source}"
    trusted = TrustedExecutables(settings.writable)
    search = settings.env.get("PATH", os.environ.get("PATH", os.defpath)).split(os.pathsep)
    folders = [""] if "/" in word else search
    is_found = False
    for place in (settings.project.workspace / folder / word for folder in folders):
        for file in _on_the_host(place, settings):
            if _may_be_planted(file, trusted):
                return f"a sandbox can write {os.path.normpath(place)}"
            is_found |= os.path.exists(file)
    if not is_found:
        raise NotInstalled
    return ""


def _may_be_planted(file: Path, trusted: TrustedExecutables) -> bool:
    if os.path.lexists(file):
        names = (file, Path(os.path.realpath(file)))
        return trusted.traverses_writable(file) or any(map(former_workspace, names))
    # A link that a sandbox made may lead to a file that exists only inside.
    return any(os.path.islink(at) and trusted.traverses_writable(at.parent) for at in file.parents)


def _on_the_host(place: Path, settings: Settings) -> Iterator[Path]:
    """Yields the host's files that the sandbox may have at a place."""
    yield place
    place = Path(os.path.normpath(place))
    mounted = [mount for mount in settings.mounts if place.is_relative_to(mount.target)]
    yield from (mount.source / place.relative_to(mount.target) for mount in mounted)
    # The host's programs on PATH lie over the sandbox's home, which has mount points for them.
    if not (mounted or (str(place.parent) in os.get_exec_path() and os.path.exists(place))):
        for home in (guest_paths.host_home(), guest_paths.HOME):
            if place.is_relative_to(home) and not settings.fresh_home:
                yield settings.project.home / place.relative_to(home)
