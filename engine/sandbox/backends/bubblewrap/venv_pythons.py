"""Shows the Pythons that the workspace's virtual environments link to.

A sandbox may have written such a link. So it leads only to the interpreter and its libraries, in an
installation that no sandbox can have written, and never to the packages that were added to it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ....model.mount import Mount
from ....model.project import Project
from ....model.trusted_exec import TrustedExecutables
from ....util import paths
from . import installations

# Folders at the top of a workspace that are looked into.
_FOLDER_LIMIT = 200
_KERNEL = ("/proc/", "/dev/", "/sys/", "/crenel/")


def mounts(workspace: Path, covered: set[Path], trusted: TrustedExecutables) -> list[Mount]:
    """Returns the mounts to add. The `covered` paths are shown already."""
    added: dict[Path, Mount] = {}
    for named in {*_linked_pythons(workspace)}:
        real = Path(os.path.realpath(named))
        if all(not covered.isdisjoint(path.parents) for path in (named, real)):
            continue
        prefix = real.parent.parent
        if not installations.is_python(real, prefix) or not _is_out_of_reach(named, trusted):
            continue
        if not (parts := installations.python_parts(prefix)):
            continue
        found = [Mount(part.resolve(), part, True) for part in parts if os.path.exists(part)]
        found += (
            Mount(paths.make_private(paths.state_dir() / "empty"), packages, True)
            for packages in prefix.glob("lib/*/site-packages")
            if packages.resolve() == packages and any(map(packages.is_relative_to, parts))
        )
        if (alias := named.parent.parent) != prefix and alias.resolve() == prefix:
            found += [at._replace(target=alias / at.target.relative_to(prefix)) for at in found]
        for mount in (Mount(real, named, True), *found):
            if covered.isdisjoint((mount.target, *mount.target.parents)):
                added[mount.target] = mount
    return [*added.values()]


def _linked_pythons(workspace: Path) -> Iterator[Path]:
    """Yields where the environments at the top of the workspace, or one folder down, link to."""
    folders = [entry.path for entry in os.scandir(workspace) if entry.is_dir(follow_symlinks=False)]
    folders = sorted(folders)[:_FOLDER_LIMIT]
    for venv in (*folders, *(f"{folder}/.venv" for folder in folders)):
        with suppress(OSError):
            target = os.readlink(f"{venv}/bin/python")
            if "/" not in target:  # As in `python -> python3 -> /opt/python/bin/python3`.
                target = os.readlink(f"{venv}/bin/{target}")
            is_plain = target == os.path.normpath(target) and not target.startswith("//")
            if is_plain and target.startswith("/") and not target.startswith(_KERNEL):
                yield Path(target)


def _is_out_of_reach(program: Path, trusted: TrustedExecutables) -> bool:
    """Tells whether a program lies outside this project, any other, and Crenel's own folders."""
    if not os.path.isfile(program) or trusted.traverses_writable(program):
        return False
    folders = {program.parent, program.resolve().parent}
    projects = [Project.at(folder) for folder in folders]
    states = [state for each in projects for state in (each.state, *each.states_around())]
    own = (paths.state_dir(), paths.config_dir())
    is_crenels = any(each.workspace.is_relative_to(folder) for each in projects for folder in own)
    return not is_crenels and not any(map(os.path.exists, states))
