"""Keeps spare copies, so that a project's next isolated run starts at once.

A spare is a copy that belongs to no run: one that was made ahead, or one that was released.
"""

import os
import time
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...util import paths
from ...util.errors import CrenelError
from ..private_folder import PrivateFolder
from .copies import CopyInfo, WorkspaceCopy, all_copies, spares_dir

PER_WORKSPACE, IN_ALL = 2, 6
"""The most spares that are kept."""
KEEP_DAYS = 7

# Seconds within which a new folder is locked and given its info.
_BEING_MADE = 60


@contextmanager
def locked_spare(workspace: Path) -> Generator[WorkspaceCopy]:
    """Yields the best spare of a workspace that no other process holds, or else an empty one."""
    with ExitStack() as stack:
        for spare in spares_of(workspace):
            with suppress(BlockingIOError, CrenelError):
                stack.enter_context(spare.locked(wait=False))
                break
        else:
            spare = WorkspaceCopy(paths.make_private(_new_place()))
            spare.files.mkdir(paths.PRIVATE)
            stack.enter_context(paths.locked(spare.folder, is_folder=True))
            spare.save(CopyInfo(str(workspace)))
        yield spare


def spares_of(workspace: Path) -> list[WorkspaceCopy]:
    """Lists a workspace's spares, the best first."""
    return [spare for spare, info in _spares() if info.workspace == str(workspace)]


def release(copy: WorkspaceCopy, *, force: bool) -> bool:
    """Does as `WorkspaceCopy.release` says."""
    with suppress(FileNotFoundError), paths.locked(copy.folder, is_folder=True):
        if not copy.exists():
            return True
        if force and copy.is_in_use():
            _give_up_recovery(PrivateFolder(copy.info().holder or ""))
        if copy.is_in_use() if force else copy.has_unapplied_work():
            return False
        spare = WorkspaceCopy(copy.folder.rename(_new_place()))
        if force:  # What the user has thrown away is not left lying about.
            discard(spare)
        else:
            spare.save(CopyInfo(spare.info().workspace))
            spare.remove_run_files()
    remove_spares()
    return True


def remove_spares(*, everything: bool = False) -> int:
    """Removes the spares that are old, too many, or of a folder that has gone. Returns how many."""
    kept, removed = Counter[str](), 0
    oldest = time.time() - KEEP_DAYS * 86400
    for spare, info in _spares():
        has_place = kept[info.workspace] < PER_WORKSPACE and kept.total() < IN_ALL
        is_wanted = paths.modified(spare.folder) > oldest and os.path.isdir(info.workspace)
        if has_place and is_wanted and not everything:
            kept[info.workspace] += 1
            continue
        with suppress(OSError, CrenelError), spare.locked(wait=False):
            discard(spare)
            removed += 1
    for left in map(WorkspaceCopy, spares_dir().glob("*")):  # A process was killed at work on it.
        if not left.exists() and paths.modified(left.folder) < time.time() - _BEING_MADE:
            paths.remove_tree(left.folder)
    return removed


def discard(spare: WorkspaceCopy) -> None:
    """Removes a spare that the caller has locked."""
    spare.forget()
    paths.remove_tree(spare.folder)


def _give_up_recovery(folder: PrivateFolder) -> None:
    """Removes the private folder of a run that has no process left."""
    if folder.claim():
        folder.remove()
        folder.release()


def _spares() -> list[tuple[WorkspaceCopy, CopyInfo]]:
    """Lists the spares with their info: the clean ones first, and of those the newest."""
    found: list[tuple[WorkspaceCopy, CopyInfo]] = []
    for spare in all_copies(spares_dir()):
        with suppress(CrenelError):
            found.append((spare, spare.info()))
    return sorted(found, key=lambda it: (not it[1].is_clean, -paths.modified(it[0].folder)))


def _new_place() -> Path:
    return paths.make_private(spares_dir()) / os.urandom(8).hex()
