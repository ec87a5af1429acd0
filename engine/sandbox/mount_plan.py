"""The mounts of a sandbox: what it is given, and what is locked or hidden within that."""

import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from ..config.settings import SandboxSettings
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.files import within
from ..workspace.monitor_process import GitMounts
from ..workspace.nofollow import has_no_case_variant
from . import fs_rules

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))
# Paths whose identity is kept. Each guard is compared with each mount.
_REMEMBERED = 4096

_identity = lru_cache(_REMEMBERED)(paths.identity)


def plan(
    settings: SandboxSettings,
    system: Sequence[Mount],
    own: Sequence[Mount],
    live: Path,
    git: GitMounts,
) -> list[Mount]:
    """Outer mounts first. `system` are the back end's; `own` are Crenel's, shown as they are."""
    top = settings.project.workspace
    workspace = Mount(top, top, read_only=False)
    for mount in (workspace, *settings.mounts):
        check_mount(mount)
    private = [mount for mount in git.mounts if not _is_overlaid(mount, top, settings.mounts)]
    stand_ins = {mount.target for mount in private}
    obeyed = [*git.git_dirs, *(mount.target for mount in git.mounts if top in mount.target.parents)]
    given = [workspace, *_kept_from(obeyed, stand_ins, settings.mounts)]
    shown = [*system, *given, *(view for mount in private for view in _as_on_host(mount))]
    covers = _covers(live, mode=paths.PRIVATE)
    refusing = _covers(live / "refusing", mode=0)
    hidden = {path: covers[path.is_dir()] for path in _hidden(settings)}
    hidden |= {path: refusing[path.is_dir()] for path in fs_rules.denied_paths(settings, shown)}
    locks = (lock for path in (*_locked(), *obeyed) for lock in _cover(path, path, given, False))
    guards = [lock for lock in locks if stand_ins.isdisjoint(lock.target.parents)] + private
    guards += (cover for cover in _hide(hidden, shown) if _has_place(cover.target, private))
    locked = {guard.target for guard in guards}
    pins = {pin for guard in guards for pin in _pins(guard.target, given)}
    pins = {pin for pin in pins if not _below(pin.target, locked)}
    others = [*system, *given[1:]]
    overlaid = [other.target for other in others if top in other.target.parents]
    unseen = {path: covers[path.is_dir()] for path in overlaid if path.exists()} | hidden
    if moved := _movable(pins, workspace, others, unseen):
        view = Mount(top, guest_paths.PINNED, read_only=True)
        pins = pins - moved | {view, *(_within(view, pin.source) for pin in moved)}
        # A real git directory holds credentials.
        guards += _hide(dict.fromkeys(git.git_dirs, covers[True]) | unseen, [view])
    work_trees = [mount for mount in private if mount.source == mount.target]
    pins |= {pin for guard in guards for pin in _pins(guard.target, work_trees)}
    by_target = {mount.target: mount for mount in (*system, *own, *pins, *given, *guards)}
    sealed = {guard.target for guard in guards if guard.source in (covers[True], refusing[True])}
    return [mount for target, mount in sorted(by_target.items()) if not _below(target, sealed)]


def empty_folder(live: Path) -> Path:
    return _covers(live, mode=paths.PRIVATE)[True]


def check_mount(mount: Mount) -> None:
    if any(_way(own, mount.source) for own in (paths.state_dir(), paths.config_dir())):
        raise CrenelError(f"{mount.source} is Crenel's own, and no sandbox may see it")
    if mount.source == Path("/") or mount.source in _KERNEL or _below(mount.source, _KERNEL[:2]):
        raise CrenelError(f"{mount.source} would show the host's processes or devices")
    if mount.target == Path("/") or mount.target.is_relative_to(guest_paths.ROOT):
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


def _hidden(settings: SandboxSettings) -> list[Path]:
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


def _is_overlaid(private: Mount, top: Path, mounts: Sequence[Mount]) -> bool:
    """Tells whether the user's mounts make that part of the workspace read-only, or hide it."""
    inner = [mount for mount in mounts if mount.target.is_relative_to(top)]
    hiding = [mount.target for mount in inner if mount.source != mount.target]
    read_only = [mount.target for mount in inner if mount.read_only]
    return within(private.target, hiding + read_only) or within(private.source, hiding)


def _kept_from(obeyed: list[Path], stand_ins: set[Path], mounts: Sequence[Mount]) -> list[Mount]:
    """Returns the user's mounts, of which none writes within what the host's git obeys."""
    return [
        mount._replace(read_only=True) if any(_way(at, mount.source) for at in obeyed) else mount
        for mount in mounts
        if mount.read_only or mount.source != mount.target or not within(mount.target, stand_ins)
    ]


def _as_on_host(private: Mount) -> list[Mount]:
    """Returns the mounts that would show the originals of what a private mount shows."""
    if private.target == guest_paths.GIT_FILES:
        copies = (folder / name for folder, _, names in private.source.walk() for name in names)
        ways = (copy.relative_to(private.source) for copy in copies)
        return [Mount("/" / way, private.target / way, read_only=True) for way in ways]
    is_copy = private.source.is_relative_to(paths.state_dir())
    return [private._replace(source=private.target) if is_copy else private]


def _has_place(target: Path, private: list[Mount]) -> bool:
    """Tells whether there is something to cover: a private directory lacks some of the host's."""
    around = [mount for mount in private if target.is_relative_to(mount.target)]
    inner = max(around, key=lambda mount: mount.target, default=None)
    if not inner:
        return True
    copy = inner.source / target.relative_to(inner.target)
    return copy.exists() and not copy.is_symlink()


def _movable(
    pins: set[Mount], workspace: Mount, others: Sequence[Mount], unseen: Iterable[Path]
) -> set[Mount]:
    """Returns the pins that can stand in a second view of the workspace.

    No file can be renamed from one mount to another, so a pin in place breaks `git mv`. But the
    kernel keeps a folder from being renamed if it is a mount point through any view. There is no
    such view if it could not hide all that is `unseen` in the first.
    """
    top = workspace.target
    if any(other.target == top for other in others):
        return set()
    inside = (path for path in unseen if path.is_relative_to(top))
    if not all(has_no_case_variant(path) and path.resolve() == path for path in inside):
        return set()
    return {
        pin
        for pin in pins
        if top in pin.target.parents and _shown_by(workspace, pin.target, others)
    }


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
