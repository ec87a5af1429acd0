"""Remembers which of the user's files each file of a copy was made from, and checks the copy.

A file's inode and change time show that it is untouched, since no program can set either.
"""

import marshal
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

from ...guest.nofollow import change_mode, open_folder, settled_time
from ...util import paths

type ManifestEntry = tuple[int, int, int, int, int]
"""The original's inode and change time, then the copy's inode, change time and size.

A folder has 0 and its mode for the first two. It is a plain tuple, for `marshal` to load quickly.
"""

_VERSION = 1


def folder_entry(mode: int) -> ManifestEntry:
    return 0, mode, 0, 0, 0


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class Manifest:
    """Holds an entry for each name in each folder of a copy, by the folder's relative path."""

    def __init__(self, file: Path) -> None:
        self.folders: dict[str, dict[str, ManifestEntry]] = {"": {}}
        self._file, self._saved_at = file, 0
        with suppress(OSError, EOFError, ValueError, TypeError):
            version, saved_at, folders = marshal.loads(file.read_bytes())
            if version == _VERSION:
                self.folders, self._saved_at = folders, saved_at

    def save(self) -> None:
        paths.write_private(self._file, marshal.dumps((_VERSION, time.time_ns(), self.folders)))

    def forget(self, folder: str, name: str) -> None:
        """Drops a name, and all below it."""
        self.folders[folder].pop(name, None)
        waiting = [join(folder, name)]
        while waiting:
            path = waiting.pop()
            waiting += (f"{path}/{inner}" for inner in self.folders.pop(path, ()))

    def clean(self, tree: Path) -> None:
        """Removes from a copy all that is not as it was made, and forgets what has gone."""
        root, waiting = str(tree), [""]
        tree.chmod(paths.PRIVATE)
        while waiting:
            known = self.folders[folder := waiting.pop()]
            with paths.closing_fd(open_folder(f"{root}/{folder}", os.O_RDONLY, root)) as fd:
                _drop_attributes(fd)
                names = set(os.listdir(fd))
                for name in known.keys() - names:
                    self.forget(folder, name)
                for name in names:
                    found, path = os.lstat(name, dir_fd=fd), join(folder, name)
                    if stat.S_ISDIR(found.st_mode) and path in self.folders:
                        if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                            change_mode(fd, name, mode := found.st_mode | stat.S_IRWXU)
                            known[name] = folder_entry(mode)
                        else:
                            known[name] = folder_entry(found.st_mode)
                        waiting.append(path)
                    elif name not in known or known[name][2:] != self._stamp(found):
                        remove(tree / path, fd)
                        self.forget(folder, name)

    def _stamp(self, found: os.stat_result) -> tuple[int, int, int]:
        return found.st_ino, settled_time(found, self._saved_at), found.st_size


def remove(path: Path, parent: int) -> None:
    """Removes whatever is at a path of a copy that no sandbox uses. Raises OSError if it stays."""
    try:
        mode = os.lstat(path.name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(mode):
        os.unlink(path.name, dir_fd=parent)
        return
    change_mode(parent, path.name, mode | stat.S_IRWXU)
    paths.remove_tree(path)
    with suppress(FileNotFoundError):
        os.rmdir(path.name, dir_fd=parent)


def _drop_attributes(folder: int) -> None:
    """Removes the extended attributes that a sandbox or an overlay can have given to a folder."""
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(folder):
                if name.startswith(("user.", "system.posix_acl")):
                    os.removexattr(folder, name)
