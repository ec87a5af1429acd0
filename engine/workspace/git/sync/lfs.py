"""Lets a sandbox push the files that Git LFS has stored on the host."""

import os
from contextlib import suppress
from pathlib import Path

from ..directory import Directory

FOLDER = "lfs/objects"
# Older files are on the server as a rule, and a push then does not read them.
_LINK_LIMIT = 1000


def link_files(real: Path, private: Directory, borrowed: bytes) -> None:
    """Links to the newest files in the read-only mount, which the alternates file locates.

    Git LFS looks beside an alternate by itself when it checks a file out, but not when it pushes.
    """
    mount = Path(os.fsdecode(borrowed.partition(b"\n")[0])).parent
    found: list[tuple[int, str, str]] = []
    with suppress(OSError):
        for folder, names in Directory(real).walk(FOLDER):
            found += ((os.lstat(f"{real}/{folder}/{n}").st_mtime_ns, folder, n) for n in names)
    for _, folder, name in sorted(found)[-_LINK_LIMIT:]:
        if not os.path.lexists(f"{private.path}/{folder}/{name}"):
            with suppress(OSError), private.opened(folder, create=True) as fd:
                os.symlink(mount / folder / name, name, dir_fd=fd)
