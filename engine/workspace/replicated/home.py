"""Gives a run a home of its own, filled from the project's, and merges its changes back at the end.

Many runs share a project's home, and files that arrive in batches cannot take part in the locks
of the programs that wrote them. So nothing is written there until the run is over, and then each
file is replaced whole. An SQLite database that another run has changed is never replaced: the
run's version is kept apart, for `crenel resume`.
"""

import json
import os
import stat
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...agents.registry import AGENTS
from ...guest.nofollow import is_too_deep
from ...guest.transfer.commit import DISK_FAULTS
from ...util import paths
from ...util.disk_usage import size
from ...util.text import escape_controls, first_few
from .. import files
from ..git.directory import Directory
from ..isolated.copies import kept_databases
from ..isolated.file_copy import copy_file
from ..private_folder import PrivateFolder

CACHES = (
    *(".cache", ".npm", ".yarn/berry/cache", ".bun/install/cache", ".local/share/pnpm/store"),
    *(".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".ivy2", ".nuget/packages"),
    *(".gradle/caches", ".gradle/wrapper", ".gradle/daemon", ".pub-cache", ".conda/pkgs"),
)
"""The folders that tools fill again by themselves. They travel in neither direction."""
SIZE_LIMIT = 200_000_000
"""Bytes of a home that travel, besides agents' folders. The largest other folders stay behind."""

_SHARED_FOLDERS = (".config", ".local", ".local/share", ".local/state")
_JOURNALS = ("-wal", "-journal")
# SQLite rebuilds this index of a write-ahead log.
_INDEX = "-shm"
_DATABASE_HEADER = b"SQLite format 3\0"
# A database that keeps changing is taken as it is after this many tries.
_TRIES = 5

type _Stamps = dict[str, list[int]]
"""Maps each path in a home to its mode and, but for a folder, its inode, size and time."""


class RunHome:
    """Lies in the run's private folder, so that it is merged back after a crash too."""

    def __init__(self, run_id: str) -> None:
        self._folder = PrivateFolder(run_id).home
        self.files = self._folder / "files"
        self._own, self._state = Directory(self.files), self._folder / "state.json"

    def fill(self, shared: Path, home_id: str, is_denied: Callable[[str], bool]) -> list[str]:
        """Copies the `shared` home and the databases kept under `home_id`. Returns any notes."""
        self._shared, self._home_id = paths.make_private(shared), home_id
        paths.remove_tree(self._folder)
        paths.make_private(self.files)
        self._kept = _stamps(kept := kept_databases(home_id))
        # The shared home's versions of these then count as another run's changes.
        replaced = {path for path, stamp in self._kept.items() if stamp[1:]}
        with paths.locked(_merge_lock(shared), shared=True):
            found = _stamps(
                shared, lambda at: at in CACHES or _database_of(at) in replaced or is_denied(at)
            )
            large = _too_large(found)
            self._found = {path: it for path, it in found.items() if _top(path) not in large}
            for path in self._found:
                self._take(Directory(shared), path, self._found)
        for path in self._kept:
            self._take(Directory(kept), path, self._kept)
        names = escape_controls(first_few([f"~/{top} ({size(large[top])})" for top in large]))
        return [f"the sandbox's home lacks what is too large to send: {names}"] if large else []

    def begin(self) -> None:
        """Notes that the command is about to start: what changes from here on is merged back."""
        own = {path: it for path, it in _stamps(self.files).items() if path not in self._kept}
        state = str(self._shared), self._home_id, self._found, own
        paths.write_private(self._state, json.dumps(state).encode())

    def merge_back(self) -> None:
        """Gives the shared home the run's changes. Call it once the sandbox has gone."""
        if not self._state.exists():
            return
        shared, home_id, shared_before, own_before = json.loads(self._state.read_bytes())
        own = _stamps(self.files, CACHES.__contains__)
        changed = {at for at in {*own, *own_before} if own.get(at) != own_before.get(at)}
        if changed:
            with paths.locked(_merge_lock(paths.make_private(Path(shared)))):
                merge = _Merge(self._own, Directory(Path(shared)), shared_before, own_before)
                merge.run(changed, own, kept_databases(home_id))
        self._state.unlink()

    def _take(self, source: Directory, path: str, stamps: _Stamps) -> None:
        """Copies one entry. A database goes with its journals, as they were at one moment."""
        if path != _database_of(path) and _database_of(path) in stamps:
            return
        group = [path, *(path + suffix for suffix in _JOURNALS if path + suffix in stamps)]
        for _ in range(_TRIES):
            for each in group:
                with _ignoring_path_errors():  # A run that uses the home may have removed it since.
                    _copy(source, self._own, each)
            now = {each: _stamp(source.path / each) for each in group}
            is_steady = all(now[each] == stamps[each] for each in group)
            stamps |= now
            if is_steady:
                return


class _Merge:
    def __init__(self, own: Directory, shared: Directory, before: _Stamps, sent: _Stamps) -> None:
        """Takes the shared home's stamps, and the run's own, as they were at the run's start."""
        self._own, self._shared, self._before, self._sent = own, shared, before, sent

    def run(self, changed: set[str], own: _Stamps, kept: Path) -> None:
        databases = {at for at in map(_database_of, changed) if _is_database(self._own, at)}
        others = {at for at in changed if _database_of(at) not in databases}
        for path in sorted(others - own.keys(), reverse=True):
            with suppress(OSError):
                if self._is_unchanged(path):
                    _remove(self._shared, path)
        for path in sorted(others & own.keys()):
            with _ignoring_path_errors():
                self._merge_file(path, own[path])
        paths.remove_tree(kept)
        with ExitStack() as stack:
            try:
                lock = self._shared.root.with_name("home-in-use")
                stack.enter_context(paths.locked(lock, wait=False))
                is_idle = True
            except BlockingIOError:  # A local run may have the database open.
                is_idle = False
            for path in databases:
                group = [path + suffix for suffix in (_INDEX, *_JOURNALS, "")]
                is_free = is_idle and all(map(self._is_unchanged, group[1:]))
                target = self._shared if is_free else Directory(paths.make_private(kept))
                with _ignoring_path_errors():
                    for each in group[:-1]:
                        _remove(target, each)
                    for each in filter(own.__contains__, reversed(group[1:])):
                        _copy(self._own, target, each)

    def _merge_file(self, path: str, stamp: list[int]) -> None:
        """Replaces a file. If another run has changed it too, the later change is kept.

        Where both have added lines to a log in JSON Lines, it gets them all.
        """
        theirs = _stamp(self._shared.path / path)
        if self._is_unchanged(path) or not (theirs[1:] and stamp[1:]):
            _copy(self._own, self._shared, path)
        elif path.endswith(".jsonl"):
            self._add_lines(path)
        elif stamp[3] >= theirs[3]:
            _copy(self._own, self._shared, path)

    def _add_lines(self, path: str) -> None:
        """Appends the run's new lines. If either has rewritten the log, those are all it lacks."""
        old_size = self._sent.get(path, [0, 0, 0])[2]
        with self._own.open(path) as own, self._shared.open(path) as theirs:
            present = set[int]()
            if own.read(old_size) != theirs.read(old_size):
                own.seek(theirs.seek(0))
                present.update(map(hash, theirs))
            while lines := own.readlines(1 << 20):
                self._shared.append(path, b"".join(it for it in lines if hash(it) not in present))

    def _is_unchanged(self, path: str) -> bool:
        return _stamp(self._shared.path / path) == self._before.get(path, [])


@contextmanager
def _ignoring_path_errors() -> Generator[None]:
    """Ignores an error that concerns one path, and lets a fault of the disk through."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FAULTS:
            raise


def _merge_lock(shared: Path) -> Path:
    return shared.with_name("home-merging")


def _stamp(path: Path | str) -> list[int]:
    """Returns an entry's stamp, which is empty if it is no file, link or folder."""
    with suppress(OSError):
        found = os.lstat(path)
        if stat.S_ISDIR(found.st_mode):
            return [stat.S_IFDIR]
        if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
            return [found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns]
    return []


def _stamps(top: Path, is_skipped: Callable[[str], bool] = lambda _: False) -> _Stamps:
    """Returns all below a folder, with each folder before its content. It enters no link."""
    found: _Stamps = {}
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        names: Iterable[str] = ()
        with suppress(OSError):
            names = Directory(top).names(folder)
        for path in (os.path.join(folder, name) for name in names):
            if not is_skipped(path) and (stamp := _stamp(f"{top}/{path}")):
                found[path] = stamp
                waiting += [] if stamp[1:] or is_too_deep(f"{top}/{path}") else [path]
    return found


def _top(path: str) -> str:
    """Returns the file or folder in a home that holds a path, and belongs to one program."""
    names = path.split("/")
    tops = ("/".join(names[:count]) for count in range(1, len(names) + 1))
    return next((top for top in tops if top not in _SHARED_FOLDERS), path)


def _too_large(stamps: _Stamps) -> dict[str, int]:
    """Returns what must stay behind for the rest to fit the limit, with the size of each."""
    sizes = Counter[str]()
    for path, stamp in stamps.items():
        sizes[_top(path)] += stamp[2] if stamp[1:] else 0
    others = {top: n for top, n in sizes.most_common() if not any(name in top for name in AGENTS)}
    large, total = dict[str, int](), sum(others.values())
    for top, count in others.items():
        if total > SIZE_LIMIT:
            large[top], total = count, total - count
    return large


def _database_of(path: str) -> str:
    """Returns the database that a path would be a journal of, by its name, or else the path."""
    return path.rpartition("-")[0] if path.endswith((*_JOURNALS, _INDEX)) else path


def _is_database(home: Directory, path: str) -> bool:
    with suppress(OSError), home.open(path) as file:
        return file.read(len(_DATABASE_HEADER)) == _DATABASE_HEADER
    return False


def _copy(source: Directory, target: Directory, path: str) -> None:
    """Makes a folder, or copies a file or a link in one step. It follows no link."""
    folder, name = os.path.split(path)
    with source.opened(folder) as old, target.opened(folder, create=True) as new:
        mode = os.lstat(name, dir_fd=old).st_mode
        if stat.S_ISDIR(mode):
            with suppress(FileExistsError):
                os.mkdir(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=new)
            return
        with files.replacing(name, new) as draft:
            if stat.S_ISLNK(mode):
                os.symlink(os.readlink(name, dir_fd=old), draft, dir_fd=new)
            else:
                copy_file(name, old, new, draft)


def _remove(home: Directory, path: str) -> None:
    """Removes a file, a link or an empty folder, if it is there."""
    folder, name = os.path.split(path)
    with suppress(FileNotFoundError), home.opened(folder) as outer:
        is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=outer).st_mode)
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=outer)
