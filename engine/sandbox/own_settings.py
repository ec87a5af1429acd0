"""Finds the folders of settings that a program keeps in the sandbox's home, and in the user's too.

A program that finds none makes its own, and so leaves no failed look-up behind.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..guest.nofollow import open_folder
from ..model.guest_paths import host_home
from ..util.local_files import find_local
from ..util.paths import closing_fd

SHARED_FOLDERS = (".cache", ".config", ".local/share", ".local/state")
"""Many programs keep a folder in each of these."""

_NAME_LIMIT = 200


def in_use(home: Path, shown: Collection[Path], since: float) -> list[Path]:
    """Returns the host's folders whose namesakes in `home` have changed since a time."""
    names = [entry.name for entry in _entries(home, "") if entry.name.startswith(".")]
    names = [name for name in names if name not in (".cache", ".config", ".local")]
    for parent in (".config", ".local/share"):
        names += (f"{parent}/{entry.name}" for entry in _entries(home, parent))
    return [
        host_home() / name
        for name in sorted(names)
        if _has_changed(home, name, since)
        and _has_settings(host_home() / name)
        and not any(target.is_relative_to(host_home() / name) for target in shown)
    ]


def _entries(top: Path, name: str) -> Iterator[os.DirEntry[str]]:
    with (
        suppress(OSError),
        closing_fd(open_folder(top / name, os.O_RDONLY, start=str(top))) as folder,
        os.scandir(folder) as entries,
    ):
        yield from islice(entries, _NAME_LIMIT)


def _has_changed(home: Path, name: str, since: float) -> bool:
    with suppress(OSError):
        return any(at.stat(follow_symlinks=False).st_ctime >= since for at in _entries(home, name))
    return False


def _has_settings(folder: Path) -> bool:
    """Returns whether it has a file with content at its top, as a mere cache has not."""
    with suppress(OSError):
        entries = _entries(found[0], "") if (found := find_local(folder, ())) else ()
        others = (at for at in entries if not at.is_dir(follow_symlinks=False))
        return any(at.stat(follow_symlinks=False).st_size for at in others)
    return False
