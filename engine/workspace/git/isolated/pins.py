"""Pins a repository's objects by hard links, so that the user's `git gc` takes none from a run.

Git never changes an object file, and names it by its content. So a folder of pins is brought up to
date by names alone, and one that an earlier run left makes a start quick.
"""

import errno
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from ....guest.nofollow import settled_time
from ....util import paths
from ... import files
from ..directory import Directory, if_readable
from ..repositories import common_dir_of, git_dir_of
from ..sync.private_clone import LFS_FOLDER

_FOLDER = "pins"
_PINNED = re.compile(r"[0-9a-f]{38,64}|\w[\w-]*\.(pack|idx|rev|promisor|mtimes)")
# Each `git gc` that moves objects while they are being pinned costs one more pass.
_PASSES = 8


def pin(objects: Path, git_folder: Path) -> Path:
    """Pins a folder of objects and the LFS files beside it. Returns the pinned `objects` folder."""
    name = hashlib.sha256(bytes(objects)).hexdigest()[:16]
    source, target = Directory(objects.parent), Directory(git_folder / _FOLDER / name)
    paths.make_private(target.path / "objects/pack")
    for _ in range(_PASSES):
        # Git writes a pack before it removes what the pack replaces, so the packs come last.
        both = {*source.names("objects"), *target.names("objects")}
        inner = [*(name for name in both if len(name) == 2), "pack"]
        if all(_pin_folder(source, target, f"objects/{name}") for name in inner):
            break
    else:
        raise OSError(errno.EBUSY, "Git keeps repacking it. Try again", objects)
    large: set[str] = set()
    for side in (source, target):
        with if_readable():
            large.update(folder for folder, names in side.walk(LFS_FOLDER) if names)
    for folder in large:
        _pin_folder(source, target, folder)
    return target.path / "objects"


def pin_ahead(workspace: Path, git_folder: Path) -> None:
    """Pins the objects of the workspace's own repository for a run that has yet to start."""
    if git_dir := git_dir_of(workspace):
        with suppress(OSError):
            pin(common_dir_of(git_dir) / "objects", git_folder)


def recycle(git_folder: Path) -> None:
    """Removes all that a run left in its git folder, but for the pins."""
    for path in (git_folder / name for name in files.names_in(git_folder) if name != _FOLDER):
        (paths.remove_tree if path.is_dir() else os.unlink)(path)


def remove_others(git_folder: Path, pinned: list[Path]) -> None:
    """Removes the pins of repositories that the workspace no longer has."""
    for name in {*files.names_in(git_folder / _FOLDER)} - {each.parent.name for each in pinned}:
        paths.remove_tree(git_folder / _FOLDER / name)


def _pin_folder(source: Directory, target: Directory, folder: str) -> bool:
    """Gives the target's folder the source's files. Returns False if one went meanwhile.

    The target's time is set to that of the source's last change, so that neither is listed again.
    """
    changed_at, wanted = 0, set[str]()
    with suppress(OSError):
        changed_at = settled_time(os.lstat(f"{source.root}/{folder}"))
        if changed_at == os.lstat(f"{target.root}/{folder}").st_mtime_ns != 0:
            return True
    with if_readable():
        wanted = {name for name, is_folder in source.names(folder).items() if not is_folder}
    present = target.names(folder).keys()
    try:
        with target.opened(folder, create=True) as pins:
            for name in present - wanted:
                os.unlink(name, dir_fd=pins)
            if new := [*filter(_PINNED.fullmatch, wanted - present)]:
                with source.opened(folder) as originals:
                    for name in new:
                        _link(name, originals, pins)
    except FileNotFoundError:
        return False
    os.utime(f"{target.root}/{folder}", ns=(changed_at, changed_at))
    return True


def _link(name: str, originals: int, pins: int) -> None:
    try:
        os.link(name, name, src_dir_fd=originals, dst_dir_fd=pins, follow_symlinks=False)
    except FileNotFoundError:
        raise
    except OSError:  # It is on another disk, or is another user's.
        with (
            open(files.open_regular(name, os.O_RDONLY, originals), "rb") as old,
            files.replacing(name, pins) as draft,
            open(files.open_regular(draft, files.CREATE, pins, 0o444), "wb") as new,
        ):
            shutil.copyfileobj(old, new, 1 << 20)
