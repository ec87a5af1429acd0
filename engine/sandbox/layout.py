"""The mounts of a sandbox: what it is given, and what is locked or hidden within that."""

import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from .. import paths
from ..config.settings import Mount, Settings
from ..errors import CrenelError
from ..workspace.folders import has_one_spelling
from ..workspace.monitor_process import GitMounts
from . import fs_rules, places

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))
# Paths whose identity is kept. Each guard is compared with each mount.
_REMEMBERED = 4096

_identity = lru_cache(_REMEMBERED)(paths.identity)


def plan(
    settings: Settings, system: Sequence[Mount], own: Sequence[Mount], live: Path, git: GitMounts
) -> list[Mount]:
    """Outer mounts first. `system` are the back end's; `own` are Crenel's, shown as they are."""
    workspace = settings.project.workspace
    given = [Mount(workspace, workspace, read_only=False), *settings.mounts]
    for mount in given:
        check_mount(mount)
    shown = [*system, *given]
    covers = _covers(live, mode=paths.PRIVATE)
    refusing = _covers(live / "refusing", mode=0)
    hidden = {path: covers[path.is_dir()] for path in _hidden(settings)}
    hidden |= {path: refusing[path.is_dir()] for path in fs_rules.denied_paths(settings, shown)}
    guards = [
        guard for path in (*_locked(), *git.git_dirs) for guard in _cover(path, path, given, False)
    ]
    guards += [*git.mounts, *_hide(hidden, shown)]
    locked = {guard.target for guard in guards}
    pins = {pin for guard in guards for pin in _pins(guard.target, given)}
    pins = {pin for pin in pins if not _below(pin.target, locked)}
    if moved := _movable(pins, given[0], [*system, *given[1:]], hidden):
        view = Mount(given[0].source, places.PINNED, read_only=True)
        pins = pins - moved | {view, *(_within(view, pin.source) for pin in moved)}
        guards += _hide(hidden, [view])
    by_target = {mount.target: mount for mount in (*system, *own, *pins, *given, *guards)}
    sealed = {guard.target for guard in guards if guard.source in (covers[True], refusing[True])}
    return [mount for target, mount in sorted(by_target.items()) if not _below(target, sealed)]


def check_mount(mount: Mount) -> None:
    if any(_way(own, mount.source) for own in (paths.state_dir(), paths.config_dir())):
        raise CrenelError(f"{mount.source} is Crenel's own, and no sandbox may see it")
    if mount.source == Path("/") or mount.source in _KERNEL or _below(mount.source, _KERNEL[:2]):
        raise CrenelError(f"{mount.source} would show the host's processes or devices")
    if mount.target == Path("/") or mount.target.is_relative_to(places.ROOT):
        raise CrenelError(f"nothing can be mounted at {mount.target}. Choose another target")


def _way(folder: Path, path: Path) -> Path | None:
    """`path` relative to `folder`, if it lies there under any of that folder's names."""
    if path.is_relative_to(folder):
        return path.relative_to(folder)
    same = _steps(path).get(found) if (found := _identity(folder)) else None
    return same and path.relative_to(same)


@lru_cache(_REMEMBERED)
def _steps(path: Path) -> dict[tuple[int, int] | None, Path]:
    return {_identity(step): step for step in (path, *path.parents)}


def _below(path: Path, folders: Container[Path]) -> bool:
    return any(parent in folders for parent in path.parents)


def _locked() -> list[Path]:
    """What the host would run: Crenel itself."""
    source = Path(__file__).parents[2]
    found = [Path(sys.prefix), Path(sys.base_prefix)]
    found += [source / name for name in ("app", "engine", "widgets")]
    return [path.resolve() for path in found if path.exists()]


def _hidden(settings: Settings) -> list[Path]:
    """Crenel's folders and key."""
    folders = map(paths.make_private, (paths.state_dir(), paths.config_dir()))
    key = [settings.signing_key.resolve()] if settings.signing_key else []
    return [*folders, *filter(Path.exists, key)]


def _covers(folder: Path, mode: int) -> dict[bool, Path]:
    """An empty folder and an empty file, by whether they cover a folder."""
    (paths.make_private(folder) / "empty").mkdir(mode, exist_ok=True)
    (folder / "blank").touch(mode & 0o666)
    return {True: folder / "empty", False: folder / "blank"}


def _cover(path: Path, cover: Path, mounts: Sequence[Mount], everywhere: bool) -> Iterator[Mount]:
    for mount in mounts:
        if (everywhere or not mount.read_only) and (way := _way(mount.source, path)):
            target = mount.target / way
            if _shown_by(mount, target, mounts):
                yield Mount(cover, target, read_only=True)


def _hide(hidden: Mapping[Path, Path], mounts: Sequence[Mount]) -> list[Mount]:
    return [guard for path, cover in hidden.items() for guard in _cover(path, cover, mounts, True)]


def _movable(
    pins: set[Mount], workspace: Mount, others: Sequence[Mount], hidden: Iterable[Path]
) -> set[Mount]:
    """The pins that can stand in a second view of the workspace.

    No file can be renamed from one mount to another, so a pin in place breaks `git mv`. But the
    kernel keeps a folder from being renamed if it is a mount point through any view. Git's own
    folders are not worth a view, and there is none if it could show what the first one does not.
    """
    top = workspace.target
    if any(other.target.is_relative_to(top) for other in others):
        return set()
    if not all(has_one_spelling(path) for path in hidden if path.is_relative_to(top)):
        return set()
    inside = {pin for pin in pins if pin.target.is_relative_to(top)}
    needed = any(".git" not in pin.target.relative_to(top).parts for pin in inside)
    return inside if needed else set()


def _within(view: Mount, folder: Path) -> Mount:
    return Mount(folder, view.target / folder.relative_to(view.source), read_only=True)


def _pins(target: Path, mounts: Sequence[Mount]) -> Iterator[Mount]:
    """A mount point cannot be renamed, so a guard's parents become mount points as well."""
    for mount in mounts:
        if not mount.read_only and target.is_relative_to(mount.target):
            for folder in target.relative_to(mount.target).parents[:-1]:
                if _shown_by(mount, mount.target / folder, mounts):
                    yield Mount(mount.source / folder, mount.target / folder, read_only=False)


def _shown_by(mount: Mount, target: Path, mounts: Sequence[Mount]) -> bool:
    """Whether no mount further in takes the place of `mount` at `target`."""
    between = {target, *target.parents} - {mount.target, *mount.target.parents}
    return all(other.target not in between for other in mounts)
