"""Follows the workspace's folders: it watches them, and knows which may be repositories.

A folder's change time moves whenever a name in it comes or goes, and no program can set it. So one
`stat` tells whether a listing still holds, and listings are kept from one run to the next.
"""

import hashlib
import marshal
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Collection, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..guest.exclusions import is_git, is_in_rebuildable
from ..guest.nofollow import grant_owner, is_too_deep, open_folder, settled_time
from ..guest.protocol import WorkspaceListing
from ..guest.secret_file_names import (
    FILE_LIMIT,
    format_of,
    holds_secrets,
    may_hold_secrets,
    reading_order,
)
from ..model.project import Project
from ..util.paths import closing_fd, write_private
from .watcher import OVERFLOW, Watcher

type _Listing = tuple[int, int, set[str], bool, tuple[str, ...]]
"""A folder's inode, change time and subfolders, whether it has a `.git` or a `HEAD`, and its
files that are named like files of secrets."""

_VERSION = 5
_LISTABLE = stat.S_IRUSR | stat.S_IXUSR


class WatchedTree:
    """Keeps a listing and a watch of each folder, by absolute path.

    It enters no link, no `.git` and no folder in `skipped`.
    """

    def __init__(self, root: Path, file: Path, watcher: Watcher, skipped: Collection[Path]):
        """Starts from the listings in `file`, even if the tree has been moved since."""
        self.root, self.watcher = root, watcher
        self.repositories: set[str] = set()
        """The folders that may be a work tree or a git directory."""
        self.relisted: set[str] = set()
        """The folders in which a name may have come. Until the caller resets it, that is saved."""
        self.overflowed = False
        """Whether events were lost. It is for the caller to reset."""
        self.before_reading: Callable[[], None] = lambda: None
        """Is called before any event is taken from the watcher."""
        self.surveyed_ns = 0
        """When the latest survey began."""
        self._root, self._skipped = str(root), {*map(str, skipped)}
        self._file = file
        self._listings: dict[str, _Listing] = {}
        self._secret_files: set[str] = set()
        self._is_saved = True
        with suppress(OSError, EOFError, ValueError, TypeError):
            version, listings = marshal.loads(self._file.read_bytes())
            self._listings = listings if version == _VERSION else {}
            if (was := min(self._listings, key=len)) != self._root:
                self._listings = {f"{root}{at[len(was) :]}": it for at, it in listings.items()}

    def survey(self) -> None:
        """Brings every folder's listing and watch up to date."""
        self.surveyed_ns = time.time_ns()
        self._visit(self._root)

    def folders(self) -> Collection[str]:
        return self._listings.keys()

    def save(self) -> None:
        """Stores the listings for the next run."""
        if not self._is_saved:
            listings = self._listings.copy()
            for folder in self.relisted & listings.keys():
                listings[folder] = listings[folder][0], 0, *listings[folder][2:]
            with suppress(OSError):  # Without it, the next run lists every folder.
                write_private(self._file, marshal.dumps((_VERSION, listings)))

    def skip(self, folders: Collection[Path]) -> None:
        """Stops following some folders."""
        self._skipped.update(map(str, folders))
        for folder in map(str, folders):
            for each in [each for each in self._listings if f"{each}/".startswith(f"{folder}/")]:
                self.watcher.remove(each)
                self.repositories.discard(each)

    def listing(self) -> WorkspaceListing:
        """Returns what a `SecretWatch` needs in order to begin, and takes the files of secrets."""
        folders, start = [self._root], len(self._root) + 1
        for folder in folders:
            names = self._listings[folder][2] if folder in self._listings else ()
            inner = (f"{folder}/{name}" for name in names if may_hold_secrets(name))
            folders += (path for path in inner if path not in self._skipped)
        return WorkspaceListing(
            folders=[path[start:] for path in folders],
            secret_files=self.take_secret_files(),
            skipped=[path[start:] for path in self._skipped if path.startswith(f"{self._root}/")],
        )

    def take_secret_files(self) -> list[str]:
        """Returns the files of secrets that were seen or have changed since the last call.

        If there are too many, it returns the first, and one more than a run follows.
        """
        found, self._secret_files = self._secret_files, set()
        paths = filter(holds_secrets, (path[len(self._root) + 1 :] for path in found))
        return sorted(paths, key=reading_order)[: FILE_LIMIT + 1]

    def unwatched(self) -> set[str]:
        """Returns the folders in which a change may send no event."""
        if len(self._listings) == len(self.watcher.watched):
            return set()
        skipped = tuple(f"{folder}/" for folder in self._skipped)
        found = self._listings.keys() - self.watcher.watched.keys()
        return {folder for folder in found if not f"{folder}/".startswith(skipped)}

    def read_events(self) -> set[str]:
        """Returns the paths that have changed since the last call, as far as events tell."""
        self.before_reading()
        events = set(self.watcher.read())
        if OVERFLOW in events:
            events.remove(OVERFLOW)
            self.overflowed = True
            self.survey()
        visited: set[str] = set()
        for folder, name, _ in sorted(event for event in events if event[2]):
            if folder in self._listings and not is_git(name):
                self._listings[folder][2].add(name)
                if (path := f"{folder}/{name}") not in visited:
                    visited |= self._visit(path)
        # Every other folder's own change is told in its parent too.
        events = {event for event in events if event[1] or event[0] == self._root}
        for folder in {at for at, name, _ in events if name.lower() in ("", ".git", "head")}:
            if folder in self._listings:
                self._visit(folder, only_new=True)
        self._secret_files.update(f"{at}/{name}" for at, name, _ in events if format_of(name))
        return {f"{folder}/{name or '.'}" for folder, name, _ in events}

    def poll(self) -> set[str]:
        """Returns the folders without a watch in which a name has come or gone."""
        changed: set[str] = set()
        for folder in sorted(self.unwatched()):
            if (before := self._listings.get(folder)) and not self._is_current(folder):
                self._visit(folder, only_new=True)
                if before != self._listings.get(folder):
                    changed.add(folder)
        return changed

    @contextmanager
    def opening_closed(self, since: float) -> Generator[dict[str, int]]:
        """Makes the folders listable, for the block, that were closed to their owner since then.

        Yields the mode that each had. Call it only once the sandbox has gone.
        """
        modes: dict[str, int] = {}
        tried: set[str] = set()
        while closed := sorted(self.unwatched().union(self._unlisted()) - tried):
            tried.update(closed)
            for folder in closed:
                with suppress(OSError):
                    found = os.lstat(folder)
                    if found.st_mode & _LISTABLE != _LISTABLE and found.st_ctime >= since:
                        grant_owner(Path(folder), _LISTABLE)
                        modes[folder] = found.st_mode
                        self._visit(folder)
        try:
            yield modes
        finally:
            root = self._root
            for folder, mode in reversed(modes.items()):
                with suppress(OSError), closing_fd(open_folder(folder, os.O_RDONLY, root)) as fd:
                    os.fchmod(fd, stat.S_IMODE(mode))

    def _unlisted(self) -> list[str]:
        return [folder for folder, listing in self._listings.items() if not listing[0]]

    def _visit(self, top: str, *, only_new: bool = False) -> set[str]:
        """Brings a folder and those below it up to date, and returns them all."""
        visited: set[str] = set()
        # Dependencies come last, so that sources get their watches first.
        waiting = deque([(top, not is_in_rebuildable(top[len(self._root) :]))])
        while waiting:
            folder, important = waiting.popleft()
            if folder in self._skipped:
                continue
            if is_too_deep(folder[len(self._root) :]):
                self.repositories.add(folder)  # It may hold one, which the quarantine looks for.
                continue
            visited.add(folder)
            self.watcher.add(folder, important)
            if not self._is_current(folder) and not self._list(folder):
                continue
            _, _, names, is_repository, secret_files = self._listings[folder]
            if secret_files and important:
                self._secret_files.update(f"{folder}/{name}" for name in secret_files)
            (self.repositories.add if is_repository else self.repositories.discard)(folder)
            for name in names:
                if (path := f"{folder}/{name}") in self._listings and only_new:
                    continue
                if important and not is_in_rebuildable(name):
                    waiting.appendleft((path, True))
                else:
                    waiting.append((path, False))
        return visited

    def _is_current(self, folder: str) -> bool:
        try:
            found, listing = os.lstat(folder), self._listings[folder]
        except (OSError, KeyError):
            return False
        return found.st_ctime_ns == listing[1] and found.st_ino == listing[0]

    def _list(self, folder: str) -> bool:
        """Lists a folder again, and returns whether it is still there."""
        self._is_saved = False
        self.relisted.add(folder)
        before = self._listings[folder][2] if folder in self._listings else set[str]()
        try:
            self._listings[folder] = listing = _read(folder, self._root)
        except PermissionError:
            self._listings[folder] = listing = 0, 0, set[str](), False, ()
        except OSError:
            self._forget([folder])
            parent, _, name = folder.rpartition("/")
            if parent in self._listings:
                self._listings[parent][2].discard(name)
            return False
        self._forget([f"{folder}/{name}" for name in before - listing[2]])
        return True

    def _forget(self, folders: list[str]) -> None:
        while folders:
            self.watcher.remove(folder := folders.pop())
            self.repositories.discard(folder)
            if listing := self._listings.pop(folder, None):
                folders += (f"{folder}/{name}" for name in listing[2])


def listings_file(project: Project) -> Path:
    """Returns where the listings of a shared workspace are kept for its next run."""
    return project.state / f"folders-{hashlib.sha256(bytes(project.workspace)).hexdigest()[:16]}"


def _read(folder: str, root: str) -> _Listing:
    with closing_fd(open_folder(folder, os.O_RDONLY, root)) as fd:
        found = os.lstat(".", dir_fd=fd)  # A list of names is no use without the right to go in.
        changed_at = settled_time(found)
        with os.scandir(fd) as entries:
            is_folder = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
        inner = {name for name in is_folder if is_folder[name] and not is_git(name)}
        named = sorted(name for name in is_folder if not is_folder[name] and format_of(name))
        # The file system is asked, since it may take `.GIT` and the like for these names.
        marks = (os.access(m, os.F_OK, dir_fd=fd, follow_symlinks=False) for m in (".git", "HEAD"))
        return found.st_ino, changed_at, inner, any(marks), tuple(named[: FILE_LIMIT + 1])
