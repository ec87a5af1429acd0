"""Plans a sandbox's mounts: what it is given, and what is read-only or hidden within that.

A *guard* is a mount that protects a path, by showing it read-only or by masking it with something
empty. A *pin* makes a folder above a guard a mount point, so that it cannot be renamed away.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..config.settings import SandboxSettings
from ..guest.nofollow import has_no_case_variant
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..workspace.files import within
from ..workspace.monitor_process import GitMounts
from . import fs_rules
from .copy_paths import WorkspacePaths
from .mount_checks import check_mount, relative_to
from .zone_layout import workspace_mount, zone_name


def plan(
    settings: SandboxSettings,
    system: Sequence[Mount],
    own: Sequence[Mount],
    live: Path,
    git: GitMounts,
    kept: WorkspacePaths,
) -> list[Mount]:
    """Returns all mounts, outer ones first. `system` are the back end's, and `own` are Crenel's."""
    top = settings.project.workspace
    workspace = workspace_mount(settings, kept.files)
    for mount in (Mount(top, top, read_only=False), *settings.mounts):
        check_mount(mount)
    private = [mount for mount in git.mounts if not _is_overlaid(mount, top, settings.mounts)]
    private = _as_seen_in(workspace, private)
    replaced = {mount.target for mount in private}
    git_paths = [
        *git.git_dirs,
        *(mount.target for mount in git.mounts if top in mount.target.parents),
    ]
    users = _without_git_writes(git_paths, replaced, settings.mounts)
    users = [_in_copy(mount, kept, git_paths) for mount in users]
    given = [*filter(None, [workspace]), *users]
    # No other mount may show the folder writable that an isolated run has a copy of.
    original = [top] * kept.is_copy
    shown = [*system, *given, *(view for mount in private for view in _as_on_host(mount, kept))]
    masks = _masks(live, mode=paths.PRIVATE)
    refusing = _masks(live / "refusing", mode=0)
    hidden = {path: masks[path.is_dir()] for path in _hidden(settings, kept)}
    hidden |= {
        path: refusing[path.is_dir()] for path in fs_rules.denied_paths(settings, shown, kept)
    }
    locks = (
        lock
        for path in (*paths.installation(), *git_paths, *original)
        for lock in _guards_over(path, path, given, False)
    )
    guards = [lock for lock in locks if replaced.isdisjoint(lock.target.parents)] + private
    guards += (mask for mask in _hide(hidden, shown) if _has_place(mask.target, private))
    if zone_name(settings):  # A real git directory holds credentials.
        real = _hide({path: masks[path.is_dir()] for path in git.git_dirs}, users)
        guards += (mask for mask in real if not within(mask.target, replaced))
    locked = {guard.target for guard in guards}
    pins = {pin for target in (*locked, *original) for pin in _pins(target, given)}
    pins = {pin for pin in pins if not _below(pin.target, locked)}
    others = [*system, *users]
    overlaid = [
        kept.on_disk(other.target)
        for other in others
        if other.target != top and paths.is_within(other.target, top)
    ]
    unseen = {path: masks[path.is_dir()] for path in overlaid if path.exists()} | hidden
    if workspace and (moved := _movable(pins, workspace, others, unseen)):
        view = Mount(kept.files, guest_paths.PINNED, read_only=True)
        pins = pins - moved | {view, *(_within(view, pin.source) for pin in moved)}
        # A real git directory holds credentials.
        guards += _hide(
            dict.fromkeys(map(kept.on_disk, git.git_dirs), masks[True]) | unseen, [view]
        )
    work_trees = [mount for mount in private if mount.source == kept.on_disk(mount.target)]
    pins |= {pin for guard in guards for pin in _pins(guard.target, work_trees)}
    by_target = {mount.target: mount for mount in (*system, *own, *pins, *given, *guards)}
    masked = {guard.target for guard in guards if guard.source in (masks[True], refusing[True])}
    return [mount for target, mount in sorted(by_target.items()) if not _below(target, masked)]


def with_masks(
    mounts: list[Mount], live: Path, *, hidden: Iterable[Path], denied: Iterable[Path]
) -> list[Mount]:
    """Returns planned mounts with further paths of the host masked wherever they are shown."""
    masks, refusing = _masks(live, mode=paths.PRIVATE), _masks(live / "refusing", mode=0)
    wanted = {path: masks[path.is_dir()] for path in hidden}
    wanted |= {path: refusing[path.is_dir()] for path in denied}
    added = {mask.target: mask for mask in _hide(wanted, mounts)}
    by_target = {mount.target: mount for mount in mounts} | added
    return [mount for target, mount in sorted(by_target.items()) if not _below(target, added)]


def mask_sources(live: Path) -> list[Path]:
    """Returns the empty files and folders that masks show."""
    return [*_masks(live, paths.PRIVATE).values(), *_masks(live / "refusing", 0).values()]


def empty_folder(live: Path) -> Path:
    return _masks(live, mode=paths.PRIVATE)[True]


def _as_seen_in(workspace: Mount | None, private: list[Mount]) -> list[Mount]:
    """Returns the private git mounts, so that they give no more than the workspace's own does."""
    if not workspace:
        return []
    return [mount._replace(read_only=mount.read_only or workspace.read_only) for mount in private]


def _below(path: Path, folders: Collection[Path]) -> bool:
    return bool(folders) and any(parent in folders for parent in path.parents)


def _hidden(settings: SandboxSettings, kept: WorkspacePaths) -> list[Path]:
    """Returns Crenel's state and configuration folders, and the signing key."""
    folders = map(paths.make_private, (paths.state_dir(), paths.config_dir()))
    key = [settings.signing_key.resolve()] if settings.signing_key else []
    return [*folders, *filter(Path.exists, key), *filter(None, map(kept.resolved, key))]


def _masks(folder: Path, mode: int) -> dict[bool, Path]:
    """Makes an empty folder and an empty file. Returns them by whether they mask a folder."""
    (paths.make_private(folder) / "empty").mkdir(mode, exist_ok=True)
    (folder / "blank").touch(mode & 0o666)
    return {True: folder / "empty", False: folder / "blank"}


def _guards_over(
    path: Path, source: Path, mounts: Sequence[Mount], everywhere: bool
) -> Iterator[Mount]:
    """Yields a mount of `source` wherever `path` is shown writable, or else shown at all."""
    for mount in mounts:
        if (everywhere or not mount.read_only) and (way := relative_to(mount.source, path)):
            target = mount.target / way
            if _shown_by(mount, target, mounts):
                yield Mount(source, target, read_only=True)


def _hide(hidden: Mapping[Path, Path], mounts: Sequence[Mount]) -> list[Mount]:
    return [
        guard for path, mask in hidden.items() for guard in _guards_over(path, mask, mounts, True)
    ]


def _is_overlaid(private: Mount, top: Path, mounts: Sequence[Mount]) -> bool:
    """Tells whether the user's mounts make that part of the workspace read-only, or hide it."""
    inner = [mount for mount in mounts if mount.target.is_relative_to(top)]
    hiding = [mount.target for mount in inner if mount.source != mount.target]
    read_only = [mount.target for mount in inner if mount.read_only]
    return within(private.target, hiding + read_only) or within(private.source, hiding)


def _without_git_writes(
    git_paths: list[Path], replaced: set[Path], mounts: Sequence[Mount]
) -> list[Mount]:
    """Returns the user's mounts, so that none writes to what the host's git reads or runs."""
    return [
        mount._replace(read_only=True)
        if any(relative_to(at, mount.source) for at in git_paths)
        else mount
        for mount in mounts
        if mount.read_only or mount.source != mount.target or not within(mount.target, replaced)
    ]


def _in_copy(mount: Mount, kept: WorkspacePaths, git_paths: list[Path]) -> Mount:
    """Returns a mount of the user's, with a source in the workspace taken from the run's copy."""
    way = relative_to(kept.top, mount.source) if kept.is_copy else None
    is_git = any(relative_to(at, mount.source) for at in git_paths)  # It is read-only by now.
    return kept.from_copy(mount, way) if way and not is_git else mount


def _as_on_host(private: Mount, kept: WorkspacePaths) -> list[Mount]:
    """Returns the mounts that would show the originals of what a private mount shows."""
    if private.target == guest_paths.GIT_FILES:
        copies = (folder / name for folder, _, names in private.source.walk() for name in names)
        ways = (copy.relative_to(private.source) for copy in copies)
        return [Mount("/" / way, private.target / way, read_only=True) for way in ways]
    is_copy = private.source.is_relative_to(paths.state_dir())
    is_copy &= private.source != kept.on_disk(private.target)
    return [private._replace(source=private.target) if is_copy else private]


def _has_place(target: Path, private: list[Mount]) -> bool:
    """Tells whether there is something to mask: a private directory lacks some of the host's."""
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
    inside = (path for path in unseen if path.is_relative_to(workspace.source))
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
    """Yields a pin for each writable folder above a guard's target."""
    for mount in mounts:
        if not mount.read_only and target.is_relative_to(mount.target):
            for folder in target.relative_to(mount.target).parents[:-1]:
                if _shown_by(mount, mount.target / folder, mounts):
                    yield Mount(mount.source / folder, mount.target / folder, read_only=False)


def _shown_by(mount: Mount, target: Path, mounts: Sequence[Mount]) -> bool:
    """Tells whether no mount further in takes the place of `mount` at `target`."""
    between = {target, *target.parents} - {mount.target, *mount.target.parents}
    return all(other.target not in between for other in mounts)
