"""Gives a run its copy, and prepares a spare for the next."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ...config.settings import WorkspaceSettings
from ...util import paths
from ...util.errors import CrenelError
from ..checkpoints.changes import is_unread
from ..checkpoints.save_files import update_snapshot
from ..checkpoints.snapshot import (
    CONTENT,
    CTIME,
    INODE,
    Difference,
    Snapshot,
    load_folders,
    snapshot_file,
)
from ..checkpoints.store import Store
from ..git.isolated import pins
from ..monitored import own_folders, relative
from ..watched_tree import WatchedTree
from ..watcher import Watcher
from . import spares
from .copies import CopyInfo, WorkspaceCopy, boot_time
from .layers.sharing import DependencySharing
from .manifest import Manifest
from .mirror import TreeMirror

# A spare is made only where it takes no more than a quarter of the free room.
_SPARE_HEADROOM = 4
# To read fewer files than this is quicker than to look their contents up.
_WORTH_LOOKING_UP = 200
_NICENESS = 15


class ClaimedCopy(NamedTuple):
    copy: WorkspaceCopy
    mirror: TreeMirror | None
    """What has just filled it. It is None for a copy in which the run goes on."""
    has_snapshot: bool = False
    """Whether its snapshot is true of all but the folders that the mirror has touched."""


def claim_copy(
    settings: WorkspaceSettings, run_id: str, backend: str, say: Callable[[str], None]
) -> ClaimedCopy:
    """Claims the copy that the settings name, or makes one. The run's private folder must exist."""
    workspace, copy = settings.project.workspace, WorkspaceCopy.for_run(settings, run_id)
    if settings.copy_id:
        with copy.locked() as info:
            if copy.is_in_use():
                raise CrenelError(f"run {(info.holder or '')[:8]} still works in that private copy")
            copy.save(info._replace(runs=[*info.runs, run_id], holder=run_id))
        return ClaimedCopy(copy, None)
    sharing = DependencySharing(workspace, backend)
    with spares.locked_spare(workspace) as spare:
        info = spare.info()
        is_clean = info.is_clean
        has_snapshot = is_clean and [*info.left_out] == left_out(settings)
        mirror = _fill(spare, workspace, sharing, say, is_clean=is_clean)
        spare.save(CopyInfo(str(workspace), [run_id], run_id))
        paths.make_private(copy.folder.parent)
        spare.folder.rename(copy.folder)
    return ClaimedCopy(copy, mirror, has_snapshot)


def give_back(copy: WorkspaceCopy, run_id: str) -> None:
    """Takes back the claim of a run whose command never began."""
    with suppress(CrenelError, OSError):
        with copy.locked() as info:
            if info.holder != run_id:
                return
            copy.save(info._replace(runs=[*info.runs][:-1], holder=None))
        if copy.id == run_id:
            copy.release()


def prepare_spare(settings: WorkspaceSettings, backend: str) -> None:
    """Sees to it that the workspace has a clean spare. It is for a process of its own."""
    os.setsid()
    os.nice(_NICENESS)
    workspace = settings.project.workspace
    turn = paths.state_dir() / "spares.lock"
    # Without a spare, the next run makes its own copy, and tells of any failure.
    with suppress(OSError, CrenelError), paths.locked(turn):
        if not any(spare.info().is_clean for spare in spares.spares_of(workspace)):
            sharing = DependencySharing(workspace, backend)
            with spares.locked_spare(workspace) as spare:
                mirror = _fill(spare, workspace, sharing, _silent, _SPARE_HEADROOM)
                pins.pin_ahead(workspace, spare.git)
                with closing(Store()) as store:
                    checkpoint_copy(spare, settings, store, _silent, mirror)
                (tree := WatchedTree(spare.files, spare.listings, Watcher(), ())).survey()
                tree.relisted = set()
                tree.save()
                spare.save(CopyInfo(str(workspace), (), None, boot_time(), left_out(settings)))
    spares.remove_spares()


def checkpoint_copy(
    copy: WorkspaceCopy,
    settings: WorkspaceSettings,
    store: Store,
    say: Callable[[str], None],
    mirror: TreeMirror | None = None,
    touched: Iterable[str] | None = None,
) -> Snapshot:
    """Brings a copy's snapshot up to date with its own files, so that the two cannot differ.

    `mirror` is what has just filled the copy, if anything has.
    """
    snapshot = Snapshot(copy.files, copy.snapshot, left_out(settings))
    if mirror and _choose_covered(snapshot, mirror):
        touched = None
    known = partial(_known_contents, copy, settings.project.workspace)
    cap = settings.store_cap
    update_snapshot(snapshot, copy.files, copy.snapshot, store, cap, say, known, touched)
    return snapshot


def left_out(settings: WorkspaceSettings) -> list[str]:
    """Returns the paths that the settings leave out of checkpoints."""
    workspace = settings.project.workspace
    return relative((workspace / path for path in settings.leave_out), workspace)


def _fill(
    spare: WorkspaceCopy,
    workspace: Path,
    sharing: DependencySharing,
    say: Callable[[str], None],
    headroom: float = 1,
    *,
    is_clean: bool = False,
) -> TreeMirror:
    """Makes a locked spare equal to the user's folder. If that fails, the spare is removed."""
    try:
        manifest = Manifest(spare.manifest)
        spare.save(CopyInfo(str(workspace)))
        if not is_clean:
            _clean(spare, manifest)
        skipped = relative(own_folders(), workspace)
        mirror = TreeMirror(workspace, spare.files, manifest, skipped, say, headroom)
        mirror.update(partial(sharing.attach, spare.files))
        manifest.save()
    except (OSError, CrenelError) as error:
        spares.discard(spare)
        if isinstance(error, CrenelError):
            raise
        where = f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str) else ""
        raise CrenelError(
            f"cannot copy {workspace} to {spare.folder.parent}: {error.strerror}{where}"
        ) from None
    return mirror


def _clean(spare: WorkspaceCopy, manifest: Manifest) -> None:
    """Removes all that an earlier run has left, or else starts again from an empty folder."""
    spare.remove_run_files()
    try:
        manifest.clean(spare.files)
    except OSError:  # A container's engine can leave what the user cannot remove.
        paths.remove_tree(spare.files.rename(spare.folder / os.urandom(8).hex()))
        spare.files.mkdir(paths.PRIVATE)
        manifest.folders = {"": {}}


def _choose_covered(snapshot: Snapshot, mirror: TreeMirror) -> bool:
    """Makes a snapshot cover the tracked folders, and no dependencies. Returns whether it changed.

    A snapshot goes on covering any folder that it has, even from the copy's earlier use.
    """
    if is_stale := not snapshot.folders.keys().isdisjoint(mirror.dependencies):
        snapshot.folders.clear()
        snapshot.folders[""] = {}
    missing = mirror.tracked - snapshot.folders.keys()
    snapshot.folders.update((path, {}) for path in missing)
    return is_stale or bool(missing)


def _known_contents(
    copy: WorkspaceCopy, workspace: Path, files: list[Difference]
) -> dict[str, str]:
    """Returns by path the content ids that the snapshot of the user's folder has for some files.

    Such a file is as it was copied, and its original was then as the snapshot saw it.
    """
    if len(files) < _WORTH_LOOKING_UP:
        return {}
    made, originals = Manifest(copy.manifest).folders, load_folders(snapshot_file(workspace))
    known: dict[str, str] = {}
    for path, _, _, found in files:
        folder, _, name = path.rpartition("/")
        state = originals.get(folder, {}).get(name)
        if found and state and state[CTIME] and not is_unread(state):
            entry = state[INODE], state[CTIME], found.st_ino, found.st_ctime_ns, found.st_size
            if made.get(folder, {}).get(name) == entry:
                known[path] = state[CONTENT]
    return known


def _silent(_text: str) -> None:
    pass
