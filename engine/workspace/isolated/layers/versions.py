"""Makes a layer from one of the user's dependency folders, and tells whether it is still current.

A layer's manifest has the inode and change time of each original. No program can set a change time,
and a folder's moves whenever a name in it comes or goes. So one `stat` of each shows any edit.
"""

import errno
import marshal
import os
import stat
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from operator import attrgetter, eq
from pathlib import Path

from ....guest.exclusions import is_git
from ....guest.nofollow import is_too_deep, open_folder, settled_time
from ....util import paths
from ....util.paths import closing_fd
from ..file_copy import copy_file
from ..mirror import CheckRoom
from .store import DependencyLayer

# A folder that has fewer entries and fewer bytes than these is quicker to copy than to share.
LARGE_ENTRIES, LARGE_BYTES = 1000, 32 << 20

type _Manifest = dict[bytes, tuple[int, int]]
"""The inode and change time of each path, relative to the workspace. A time of 0 proves nothing."""

type _Entries = dict[str, os.stat_result]

_MANIFEST = "manifest"
# Vite renames a folder there, and fails if an overlay refuses. It makes a missing cache anew.
_VITE_CACHES = frozenset({".vite", "sb-vite"})
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_stamp = attrgetter("st_ino", "st_ctime_ns")
# What a path gives if it has gone, has become something else, or is closed to the user.
_UNREADABLE = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.EACCES


def is_large(workspace: Path, path: str) -> bool:
    """Returns whether a folder is worth a layer. It looks no further than it must."""
    size = 0
    for entries, (_, found) in enumerate(_walk(workspace, path), 1):
        size += found.st_size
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


def make_layer(
    workspace: Path, path: str, earlier: DependencyLayer | None, check_room: CheckRoom
) -> DependencyLayer:
    """Makes a layer of the folder as it is now. Unchanged files are hard links to `earlier`."""
    layer = DependencyLayer.new(workspace, path)
    entries = {path: os.lstat(workspace / path)}
    manifest: _Manifest = {os.fsencode(path): _settled_stamp(entries[path])}
    for inner, found in _walk(workspace, path):
        entries[inner], manifest[os.fsencode(inner)] = found, _settled_stamp(found)
    try:
        missing = _make_folders_and_links(layer, entries, earlier)
        check_room(
            len(missing), sum(min(it.st_size, it.st_blocks * 512) for it in missing.values())
        )
        _copy(missing, str(workspace), str(layer.root))
        for inner, found in reversed(entries.items()):
            if stat.S_ISDIR(found.st_mode):
                os.utime(at := f"{layer.root}/{inner}", ns=(found.st_atime_ns, found.st_mtime_ns))
                os.chmod(at, stat.S_IMODE(found.st_mode) | stat.S_IRUSR | stat.S_IXUSR)
        content = marshal.dumps((_BOOT_ID.read_bytes(), manifest))
        paths.write_private(layer.folder / _MANIFEST, content)
        layer.publish()
    except BaseException:
        paths.remove_tree(layer.folder)
        raise
    return layer


def _settled_stamp(found: os.stat_result) -> tuple[int, int]:
    return found.st_ino, settled_time(found)


def _make_folders_and_links(
    layer: DependencyLayer, entries: _Entries, earlier: DependencyLayer | None
) -> _Entries:
    """Gives a new layer its folders, and what it can share with `earlier`. Returns the rest."""
    known = _read_manifest(earlier)[1] if earlier else {}
    root, earlier_root = str(layer.root), str((earlier or layer).root)
    paths.make_private((layer.root / layer.path).parent)
    missing: _Entries = {}
    for path, found in entries.items():
        if stat.S_ISDIR(found.st_mode):
            os.mkdir(f"{root}/{path}", paths.PRIVATE)
        elif known.get(os.fsencode(path)) != _stamp(found) or not _link(
            f"{earlier_root}/{path}", f"{root}/{path}", found.st_size
        ):
            missing[path] = found
    return missing


def _link(earlier: str, new: str, size: int) -> bool:
    """Makes a hard link to an earlier layer's file, if that is whole. Returns whether it did."""
    with suppress(OSError):
        if os.lstat(earlier).st_size == size:
            os.link(earlier, new, follow_symlinks=False)
            return True
    return False


def _copy(entries: _Entries, workspace: str, root: str) -> None:
    for folder, inside in groupby(entries, os.path.dirname):
        with (
            _skipping_unreadable(),
            closing_fd(open_folder(f"{workspace}/{folder}", start=workspace)) as source,
            closing_fd(os.open(f"{root}/{folder}", os.O_RDONLY)) as target,
        ):
            for path in inside:
                copy_entry(os.path.basename(path), entries[path], source, target)


def copy_entry(name: str, found: os.stat_result, source: int, target: int) -> bool:
    """Copies a readable file or a link between open folders. Returns whether it was one."""
    with _skipping_unreadable():
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
            return True
        if stat.S_ISREG(found.st_mode):
            copy_file(name, source, target)
            return True
    return False


@contextmanager
def _skipping_unreadable() -> Generator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNREADABLE:
            raise


def _walk(workspace: Path, top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields what a layer takes from below a folder, one folder at a time. It follows no link."""
    root, waiting = str(workspace), [top]
    while waiting:
        folder = waiting.pop()
        with (
            _skipping_unreadable(),
            closing_fd(open_folder(f"{root}/{folder}", os.O_RDONLY, root)) as fd,
        ):
            for name in os.listdir(fd):
                if is_git(name) or name in _VITE_CACHES:
                    continue
                with suppress(FileNotFoundError):
                    found, path = os.lstat(name, dir_fd=fd), f"{folder}/{name}"
                    yield path, found
                    if stat.S_ISDIR(found.st_mode) and not is_too_deep(f"{root}/{path}"):
                        waiting.append(path)


def _read_manifest(layer: DependencyLayer) -> tuple[bytes, _Manifest]:
    """Returns the id of the boot in which a layer was made, and its manifest. Both may be empty."""
    with suppress(OSError, EOFError, ValueError, TypeError):
        boot, manifest = marshal.loads((layer.folder / _MANIFEST).read_bytes())
        return boot, manifest
    return b"", {}
