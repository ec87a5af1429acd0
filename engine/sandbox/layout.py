"""The mounts of a sandbox: what it is given, and what is locked or hidden within that."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .. import paths
from ..config.settings import Mount, Settings
from ..errors import CrenelError
from ..project import Project
from . import places

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))


def plan(
    settings: Settings, system: Sequence[Mount], own: Sequence[Mount], live: Path
) -> list[Mount]:
    """Outer mounts first. `system` are the back end's; `own` are Crenel's, shown as they are."""
    given = [*_project_mounts(settings.project), *settings.mounts]
    for mount in given:
        _check(mount)
    shown = [*system, *given]
    covers = _covers(live)
    guards = [
        *(
            guard
            for path in _locked(settings.project)
            for guard in _cover(path, path, given, False)
        ),
        *(
            guard
            for path in _hidden(settings)
            for guard in _cover(path, covers[path.is_dir()], shown, True)
        ),
    ]
    pins = [pin for guard in guards for pin in _pins(guard.target, given)]
    by_target = {mount.target: mount for mount in (*system, *own, *pins, *given, *guards)}
    sealed = [guard.target for guard in guards if guard.source == covers[True]]
    locked = [guard.target for guard in guards]
    return [
        mount
        for target, mount in sorted(by_target.items())
        if not _below(target, locked if mount in pins else sealed)
    ]


def check_workspace(workspace: Path) -> None:
    if Path.home().resolve().is_relative_to(workspace):
        raise CrenelError(
            f"the workspace would be {workspace}, which holds your whole home folder with its "
            "keys and start-up files. Run crenel from a project's folder"
        )


def _project_mounts(project: Project) -> Iterator[Mount]:
    yield Mount(project.workspace, project.workspace, read_only=False)
    if project.git_dir and (project.workspace / ".git").is_file():
        yield Mount(project.git_dir, project.git_dir, read_only=False)


def _check(mount: Mount) -> None:
    if any(map(mount.source.is_relative_to, (paths.state_dir(), paths.config_dir()))):
        raise CrenelError(f"{mount.source} is Crenel's own, and no sandbox may see it")
    if mount.source == Path("/") or mount.source in _KERNEL or _below(mount.source, _KERNEL[:2]):
        raise CrenelError(f"{mount.source} would show the host's processes or devices")
    if mount.target == Path("/") or mount.target.is_relative_to(places.ROOT):
        raise CrenelError(f"nothing can be mounted at {mount.target}. Choose another target")


def _below(path: Path, folders: Iterable[Path]) -> bool:
    return any(path != folder and path.is_relative_to(folder) for folder in folders)


def _locked(project: Project) -> list[Path]:
    """What the host would run: Crenel itself, and git's hooks and configuration."""
    source = Path(__file__).parents[2]
    found = [Path(sys.prefix), Path(sys.base_prefix)]
    found += [source / name for name in ("app", "engine", "widgets")]
    if project.git_dir:
        found += [project.git_dir / "hooks", project.git_dir / "config"]
    if (project.workspace / ".git").is_file():
        found.append(project.workspace / ".git")
    return [path.resolve() for path in found if path.exists()]


def _hidden(settings: Settings) -> list[Path]:
    """Crenel's folders and key, and every socket that a program of the host has bound."""
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    bound = {f"/{line.partition(' /')[2]}" for line in table.split("\n") if " /" in line}
    sockets = [Path(name).resolve() for name in bound if os.path.exists(name)]
    folders = map(paths.make_private, (paths.state_dir(), paths.config_dir()))
    key = [settings.signing_key.resolve()] if settings.signing_key else []
    return [*folders, *filter(Path.exists, key), *(path for path in sockets if path.is_socket())]


def _covers(live: Path) -> dict[bool, Path]:
    """An empty folder and an empty file, by whether they cover a folder."""
    (live / "blank").touch()
    return {True: paths.make_private(live / "empty"), False: live / "blank"}


def _cover(path: Path, cover: Path, mounts: Sequence[Mount], everywhere: bool) -> Iterator[Mount]:
    for mount in mounts:
        if (everywhere or not mount.read_only) and path.is_relative_to(mount.source):
            yield Mount(cover, mount.target / path.relative_to(mount.source), read_only=True)


def _pins(target: Path, mounts: Sequence[Mount]) -> Iterator[Mount]:
    """A mount point cannot be renamed, so a guard's parents become mount points as well."""
    for mount in mounts:
        if not mount.read_only and target.is_relative_to(mount.target):
            for folder in target.relative_to(mount.target).parents[:-1]:
                yield Mount(mount.source / folder, mount.target / folder, read_only=False)
