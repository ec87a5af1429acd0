"""Brings a copy up to date with the user's folder, at the cost of a `stat` for each unchanged file.

It copies files, links and folders, but no repository's `.git`, and follows no link. The copy must
be as its manifest says: see `Manifest.clean`.
"""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path

from ...guest.exclusions import CACHES, REBUILDABLE, is_git, is_marked_rebuildable
from ...guest.nofollow import is_too_deep, open_folder, settled_time
from ...util.disk_usage import size
from ...util.errors import CrenelError
from ...util.paths import closing_fd
from ..git.sync.discovery import is_dependency
from .file_copy import copy_file, has_reflinks
from .manifest import Manifest, ManifestEntry, folder_entry, join, remove
from .tracked import tracked_folders

type CheckRoom = Callable[[int, int], None]
"""Takes a number of files and their bytes, and raises CrenelError if a copy of them has no room."""
type ShareDependencies = Callable[[list[str], CheckRoom], Collection[str]]
"""Takes the folders of dependencies, and returns those that it provides in another way."""

# Copying more bytes or files than this takes long enough to deserve a word.
_SLOW_BYTES, _SLOW_FILES = 500_000_000, 10_000
# Stands for something that is in the copy, and that the mirror did not make.
_FOREIGN: ManifestEntry = (0, 0, 0, 0, 0)
_MARKS = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})


class TreeMirror:
    """Makes one update of a copy."""

    def __init__(
        self,
        source: Path,
        tree: Path,
        manifest: Manifest,
        skipped: Collection[str],
        say: Callable[[str], None],
        headroom: float = 1,
    ) -> None:
        """Leaves the `skipped` paths out, and asks for `headroom` times the room that it needs."""
        self.repositories: list[Path] = []
        """The user's folders that may be a work tree or a git directory."""
        self.unreadable: list[str] = []
        """The paths that the copy lacks, since the user cannot read them."""
        self.touched: set[str] = set()
        """The folders of the copy in which a name has come, gone or changed."""
        self.dependencies: list[str] = []
        """The outermost folders that a tool can rebuild."""
        self.tracked: set[str] = set()
        """The folders that only look like those, since git tracks files in them."""
        self._source, self._tree, self._manifest = str(source), str(tree), manifest
        self._skipped, self._say, self._headroom = skipped, say, headroom
        self._to_copy: dict[str, list[str]] = {}
        self._bytes = 0
        self._modes: dict[str, int] = {}
        """The modes that folders get at the end. Until then they are writable."""

    def update(self, share: ShareDependencies) -> None:
        """Updates the copy and its manifest. Raises OSError, or CrenelError for want of room."""
        self._modes[""] = os.stat(self._source).st_mode
        self._walk([""], defer=True)
        deferred = self.dependencies
        self.tracked = tracked_folders(Path(self._source), deferred)
        self.dependencies = [path for path in deferred if path not in self.tracked]
        shared = share(self.dependencies, self._check_room)
        for path in shared:
            folder, _, name = path.rpartition("/")
            self._manifest.forget(folder, name)
            self._manifest.folders[folder][name] = _FOREIGN
            self._modes.pop(path, None)
        self._walk([path for path in deferred if path not in shared], defer=False)
        self._check_room(sum(map(len, self._to_copy.values())), self._bytes)
        for folder, names in self._to_copy.items():
            self._copy(folder, names)
        for folder in sorted(self._modes, reverse=True):
            self.touched.add(folder.rpartition("/")[0])
            os.chmod(f"{self._tree}/{folder}", stat.S_IMODE(self._modes[folder]))

    def _walk(self, waiting: list[str], *, defer: bool) -> None:
        """Compares folders and all below them. With `defer`, it only notes the dependencies."""
        while waiting:
            folder = waiting.pop()
            if folder not in self._manifest.folders:
                self._make_folder(folder)
            try:
                fd = open_folder(f"{self._source}/{folder}", os.O_RDONLY, self._source)
            except OSError as error:
                if not folder:
                    raise
                self._note_unreadable(folder, error)
                self._drop(folder, [*self._manifest.folders[folder]])
                continue
            with closing_fd(fd):
                names = os.listdir(fd)
                if defer and folder and _is_rebuildable(folder, names, fd):
                    self.dependencies.append(folder)
                else:
                    waiting += self._compare(folder, names, fd)

    def _compare(self, folder: str, names: list[str], fd: int) -> list[str]:
        """Drops what is stale in one folder and notes what to copy. Returns the subfolders."""
        known = self._manifest.folders[folder]
        stale = set(known)
        inner: list[str] = []
        for name in names:
            try:
                found = os.lstat(name, dir_fd=fd)
            except OSError as error:
                self._note_unreadable(join(folder, name), error)
                continue
            entry = known.get(name)
            if entry and entry[0] == found.st_ino and entry[1] == found.st_ctime_ns:
                stale.remove(name)
            elif self._is_skipped(path := join(folder, name)):
                continue
            elif stat.S_ISDIR(found.st_mode):
                if is_too_deep(f"{self._tree}/{path}"):
                    self.unreadable.append(path)
                    continue
                if entry == _FOREIGN or path in self._manifest.folders:
                    stale.remove(name)
                if entry != (wanted := folder_entry(found.st_mode)):
                    self._modes[path] = found.st_mode
                    if path in self._manifest.folders:
                        known[name] = wanted
                inner.append(path)
            elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                self._to_copy.setdefault(folder, []).append(name)
                self._bytes += min(found.st_size, found.st_blocks * 512)
        self._drop(folder, stale)
        if ".git" in names or "HEAD" in names:
            self.repositories.append(Path(self._source, folder))
        return inner

    def _is_skipped(self, path: str) -> bool:
        """Says whether a path is left out. A `.git` is, unless a tool has fetched it."""
        folder, _, name = path.rpartition("/")
        if is_git(name):
            return not is_dependency(Path(self._source, folder), Path(self._source))
        return path in self._skipped

    def _make_folder(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        self._drop(folder, {name} & self._manifest.folders[folder].keys())
        with self._writable(folder) as fd:
            os.mkdir(name, dir_fd=fd)
        self._manifest.folders[folder][name] = folder_entry(self._modes[path])
        self._manifest.folders[path] = {}

    def _drop(self, folder: str, names: Iterable[str]) -> None:
        for name in names:
            with self._writable(folder) as fd:
                remove(Path(self._tree, folder, name), fd)
            self._manifest.forget(folder, name)

    def _check_room(self, count: int, needed: int) -> None:
        is_slow = count > _SLOW_FILES or needed > _SLOW_BYTES
        disk = shutil.disk_usage(self._tree)
        is_tight = bool(disk.total) and needed * self._headroom > disk.free
        if is_tight and not has_reflinks(Path(self._source), Path(self._tree).parent):
            raise CrenelError(
                f"a private copy of {self._source} needs {size(needed)}, and the disk of "
                f"Crenel's state folder has {size(disk.free)} free. Make room (`crenel clean`), "
                "or set CRENEL_HOME to a folder on another disk"
            )
        if is_slow:
            self._say(f"copying {count:,} files ({size(needed)}); later runs reuse a copy")

    def _copy(self, folder: str, names: list[str]) -> None:
        known = self._manifest.folders[folder]
        try:
            source = open_folder(f"{self._source}/{folder}", start=self._source)
        except OSError as error:
            self._note_unreadable(folder, error)
            return
        with closing_fd(source), self._writable(folder) as target:
            for name in names:
                try:
                    old = _copy_entry(name, source, target)
                except (FileNotFoundError, PermissionError) as error:
                    self._note_unreadable(join(folder, name), error)
                else:
                    new = os.lstat(name, dir_fd=target)
                    copied = new.st_ino, new.st_ctime_ns, new.st_size
                    known[name] = old.st_ino, settled_time(old), *copied

    @contextmanager
    def _writable(self, folder: str) -> Generator[int]:
        """Opens a folder of the copy, and lets its owner write to it until the update ends."""
        self.touched.add(folder)
        with closing_fd(os.open(f"{self._tree}/{folder}", os.O_RDONLY | os.O_NOFOLLOW)) as fd:
            if (mode := os.fstat(fd).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
                self._modes.setdefault(folder, mode)
                os.fchmod(fd, stat.S_IMODE(mode) | stat.S_IRWXU)
            yield fd

    def _note_unreadable(self, path: str, error: OSError) -> None:
        """Notes what cannot be read. What has just been removed or replaced is not missed."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            self.unreadable.append(path)


def _is_rebuildable(folder: str, names: list[str], fd: int) -> bool:
    name = folder.rpartition("/")[2]
    if name in REBUILDABLE or _MARKS.isdisjoint(names):
        return name in REBUILDABLE and name not in CACHES
    with suppress(OSError), closing_fd(os.open("..", os.O_RDONLY, dir_fd=fd)) as parent:
        return is_marked_rebuildable(name, parent)
    return False


def _copy_entry(name: str, source: int, target: int) -> os.stat_result:
    """Copies a file or a link, and returns the original's state."""
    found = os.lstat(name, dir_fd=source)
    if not stat.S_ISLNK(found.st_mode):
        return copy_file(name, source, target)
    os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
    return found
