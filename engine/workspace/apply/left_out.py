"""Looks in a copy at the folders that checkpoints leave out, and that an apply cannot bring."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...guest.exclusions import (
    CACHES,
    REBUILDABLE,
    is_git,
    is_in_rebuildable,
    is_marked_rebuildable,
)
from ...guest.nofollow import open_folder
from ...util.paths import closing_fd


def in_new_folders(copy: Path, folders: Iterable[str]) -> Iterator[str]:
    """Yields the repositories and dependency folders in folders that a run made.

    No step names one that came into being together with the folder around it.
    """
    for folder in folders:
        with (
            suppress(OSError),
            closing_fd(open_folder(copy / folder, os.O_RDONLY, str(copy))) as fd,
        ):
            for entry in [*os.scandir(fd)]:
                name, is_folder = entry.name, entry.is_dir(follow_symlinks=False)
                is_built = is_folder and (name in REBUILDABLE or is_marked_rebuildable(name, fd))
                if is_git(name) or (is_built and name not in CACHES):
                    yield f"{folder}/{name}"


def is_irreplaceable(copy: Path, path: str) -> bool:
    """Returns whether the copy holds this path, and no tool rebuilds it, as under `--leave-out`."""
    folder, _, name = path.rpartition("/")
    if is_in_rebuildable(path) or is_git(name):
        return False
    with suppress(OSError), closing_fd(open_folder(copy / folder, start=str(copy))) as fd:
        os.lstat(name, dir_fd=fd)
        return not is_marked_rebuildable(name, fd)
    return False
