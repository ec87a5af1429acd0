"""Makes a layer from one of the user's dependency folders, and tells whether it is still current.

A layer's manifest has the inode and change time of each original. No program can set a change time,
and a folder's moves whenever a name in it comes or goes. So one `stat` of each shows any edit.
"""

import errno
import marshal
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter, eq
from pathlib import Path

from ....util import paths
from ....util.nofollow import is_too_deep, open_folder, settled_time
from ....util.paths import closing_fd
from ...exclusions import is_git
from ..file_copy import copy_file
from .store import DependencyLayer

# A folder that has fewer entries and fewer bytes than these is quicker to copy than to share.
LARGE_ENTRIES, LARGE_BYTES = 1000, 32 << 20

type _Manifest = dict[bytes, tuple[int, int]]
"""The inode and change time of each path, relative to the workspace. A time of 0 proves nothing."""

_MANIFEST = "manifest"
# Vite renames a folder there, and fails if an overlay refuses. It makes a missing cache anew.
_VITE_CACHES = frozenset({".vite", "sb-vite"})
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_stamp = attrgetter("st_ino", "st_ctime_ns")
# What a path gives if it has gone, has become something else, or is closed to the user.
_UNREADABLE = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.EACCES


def is_large(workspace: Path, path: str) -> bool:
    """Returns whether a folder is worth a layer. It looks no further than it must."""
    entries = size = 0
    for _, _, inside in _walk(workspace, path):
        entries += len(inside)
        size += sum(found.st_size for found in inside.values())
        if entries >= LARGE_ENTRIES or size >= LARGE_BYTES:
            return True
    return False


def is_current(workspace: Path, layer: DependencyLayer) -> bool:
    """Returns whether the user's folder is still as it was when the layer was made.

    No layer from before the machine's last start is: a power failure may have cut its files short.
    """
    boot, manifest = _read_manifest(layer)
    with suppress(OSError), closing_fd(os.open(workspace, os.O_RDONLY)) as top:
        found = map(_stamp, map(partial(os.lstat, dir_fd=top), manifest))
        return boot == _BOOT_ID.read_bytes() and all(map(eq, found, manifest.values()))
    return False


def make_layer(workspace: Path, path: str, earlier: DependencyLayer | None) -> DependencyLayer:
    """Makes a layer of the folder as it is now. Unchanged files are hard links to `earlier`."""
    layer = DependencyLayer.new(workspace, path)
    try:
        manifest = _fill(layer, workspace, earlier)
        content = marshal.dumps((_BOOT_ID.read_bytes(), manifest))
        paths.write_private(layer.folder / _MANIFEST, content)
        layer.publish()
    except BaseException:
        paths.remove_tree(layer.folder)
        raise
    return layer


def _fill(layer: DependencyLayer, workspace: Path, earlier: DependencyLayer | None) -> _Manifest:
    known = _read_manifest(earlier)[1] if earlier else {}
    manifest: _Manifest = {}
    root, earlier_root = str(layer.root), str((earlier or layer).root)
    folders = [(layer.path, top := os.lstat(workspace / layer.path))]
    manifest[os.fsencode(layer.path)] = top.st_ino, settled_time(top)
    paths.make_private(layer.root / layer.path)
    for folder, source, inside in _walk(workspace, layer.path):
        with closing_fd(os.open(f"{root}/{folder}", os.O_RDONLY)) as target:
            for name, found in inside.items():
                key = os.fsencode(path := f"{folder}/{name}")
                manifest[key] = found.st_ino, settled_time(found)
                if stat.S_ISDIR(found.st_mode):
                    os.mkdir(name, paths.PRIVATE, dir_fd=target)
                    folders.append((path, found))
                elif known.get(key) != _stamp(found) or not _link(
                    f"{earlier_root}/{path}", found.st_size, name, target
                ):
                    copy_entry(name, found, source, target)
    for path, found in reversed(folders):
        os.utime(f"{root}/{path}", ns=(found.st_atime_ns, found.st_mtime_ns))
        os.chmod(f"{root}/{path}", stat.S_IMODE(found.st_mode) | stat.S_IRUSR | stat.S_IXUSR)
    return manifest


def _link(earlier: str, size: int, name: str, folder: int) -> bool:
    """Makes a hard link to an earlier layer's file, if that is whole. Returns whether it did."""
    with suppress(OSError):
        if os.lstat(earlier).st_size == size:
            os.link(earlier, name, dst_dir_fd=folder, follow_symlinks=False)
            return True
    return False


def copy_entry(name: str, found: os.stat_result, source: int, target: int) -> bool:
    """Copies a readable file or a link between open folders. Returns whether it was one."""
    try:
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
        elif stat.S_ISREG(found.st_mode):
            copy_file(name, source, target)
        else:
            return False
    except OSError as error:
        if error.errno not in _UNREADABLE:
            raise
        return False
    return True


def _walk(workspace: Path, top: str) -> Iterator[tuple[str, int, dict[str, os.stat_result]]]:
    """Yields each folder's path and descriptor, and what a layer takes of it. Follows no link."""
    root, waiting = str(workspace), [top]
    while waiting:
        folder = waiting.pop()
        try:
            fd = open_folder(f"{root}/{folder}", os.O_RDONLY, root)
        except OSError as error:
            if error.errno in _UNREADABLE:
                continue
            raise
        with closing_fd(fd):
            inside: dict[str, os.stat_result] = {}
            for name in os.listdir(fd):
                if not is_git(name) and name not in _VITE_CACHES:
                    with suppress(FileNotFoundError, PermissionError):
                        inside[name] = os.lstat(name, dir_fd=fd)
            yield folder, fd, inside
        if not is_too_deep(folder):
            waiting += (f"{folder}/{n}" for n in inside if stat.S_ISDIR(inside[n].st_mode))


def _read_manifest(layer: DependencyLayer) -> tuple[bytes, _Manifest]:
    """Returns the id of the boot in which a layer was made, and its manifest. Both may be empty."""
    with suppress(OSError, EOFError, ValueError, TypeError):
        boot, manifest = marshal.loads((layer.folder / _MANIFEST).read_bytes())
        return boot, manifest
    return b"", {}
