"""Reads and writes files in folders that a sandbox may be changing, and follows no link."""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..guest.nofollow import grant_owner, open_folder, settled_time
from ..util.paths import closing_fd

# Ten times a config with a thousand branches.
SIZE_LIMIT = 1 << 20
CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL
# The kernel gives up on a path after this many links.
_LINK_LIMIT = 40
_UNREADABLE = b"\0"


@dataclass(frozen=True)
class FileStamp:
    """Holds what changes whenever a file does, so that the file need not be read to notice."""

    inode: int
    size: int
    changed_ns: int
    is_settled: bool = field(compare=False)
    """The change was so long ago that another would move the time, however coarse the clock."""


type Stamps = dict[Path, FileStamp | None]


def within(path: Path, roots: Iterable[Path]) -> bool:
    """Tells whether a path is one of the roots, or lies under one."""
    return any(map(path.is_relative_to, roots))


def link_at(path: Path | str) -> str | None:
    """Returns a link's text, or None if there is no link at the path."""
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def route(path: Path, kept_at: Callable[[str], Path | str] = str) -> tuple[Path, dict[Path, str]]:
    """Returns where an absolute path leads, and each link on the way with its text, in order.

    `kept_at` gives the place on the disk of each step, for a path as a sandbox has it.
    """
    here, ahead = "/", list(reversed(path.parts))  # Text is quicker than paths.
    links: dict[Path, str] = {}
    followed = 0
    while ahead:
        part = ahead.pop()
        here = os.path.dirname(here) if part == ".." else os.path.join(here, part)
        if followed < _LINK_LIMIT and (text := link_at(kept_at(here))):
            followed += 1
            links[Path(here)] = text
            ahead += reversed(Path(text).parts)
            here = os.path.dirname(here)
    return Path(here), links


def names_in(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return sorted(os.listdir(folder))
    return []


def read(path: Path) -> bytes | None:
    """Returns a file's content, or None if there is no file.

    For one that is huge, special or unreadable, it returns a mark that `is_unreadable` knows.
    """
    try:
        with _folder(path.parent) as folder:
            found = os.lstat(name := path.name, dir_fd=folder)
            if stat.S_ISDIR(found.st_mode):
                return None
            if stat.S_ISREG(found.st_mode):
                with suppress(OSError), open(open_regular(name, os.O_RDONLY, folder), "rb") as file:
                    if len(content := file.read(SIZE_LIMIT + 1)) <= SIZE_LIMIT:
                        return content
                os.lstat(name, dir_fd=folder)  # It may just have been removed.
            return _UNREADABLE + b"%d %d" % (found.st_ino, found.st_ctime_ns)
    except (OSError, ValueError):
        return None


def is_unreadable(content: bytes) -> bool:
    return content.startswith(_UNREADABLE)


def has_hard_link(path: Path) -> bool:
    with suppress(OSError):
        found = path.lstat()
        return found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)
    return False


def stamp(path: Path | str) -> FileStamp | None:
    """Returns a file's stamp, or None if there is no file."""
    try:
        found = os.lstat(path)
    except (OSError, ValueError):
        return None
    return FileStamp(found.st_ino, found.st_size, found.st_ctime_ns, bool(settled_time(found)))


def is_settled(stamp: FileStamp | None) -> bool:
    """Tells whether a further write would change the stamp, however coarse the disk's clock."""
    return not stamp or stamp.is_settled


def overwrite(path: Path, content: bytes, mode: int) -> None:
    """Rewrites a file in place, which keeps its inode and so any mount on it.

    No reader sees the old text's tail after the new text.
    """
    with _folder(path.parent) as folder:
        fd = open_regular(path.name, os.O_RDWR, folder)
    with open(fd, "wb") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b"\n" * (len(content) - size))  # A full disk fails here, and spoils nothing.
        file.seek(0)
        file.write(content.ljust(size, b"\n"))
        file.truncate(len(content))
        os.fchmod(file.fileno(), mode)


def put(path: Path, content: bytes, mode: int) -> None:
    """Creates or replaces a file in one step, and makes any missing folder above it."""
    with _draft(path) as (draft, folder):
        _write_new(draft, folder, content, mode)


def put_link(path: Path, text: str) -> None:
    """Creates or replaces a link in one step, and makes any missing folder above it."""
    with _draft(path) as (draft, folder):
        os.symlink(text, draft, dir_fd=folder)


def create_folders(path: Path) -> list[Path]:
    """Creates a folder and any that is missing above it. Returns the new ones, innermost first."""
    missing = [each for each in (path, *path.parents) if not os.path.lexists(each)]
    for each in reversed(missing):
        with _folder(each.parent) as folder:
            os.mkdir(each.name, dir_fd=folder)
    return missing


def remove(path: Path) -> None:
    with _folder(path.parent) as folder, suppress(FileNotFoundError):
        os.unlink(path.name, dir_fd=folder)


def remove_folder(path: Path) -> None:
    """Removes a folder if it is empty."""
    with _folder(path.parent) as folder:
        os.rmdir(path.name, dir_fd=folder)


def move(path: Path, to: Path) -> None:
    with _writable(path.parent) as old, _writable(to.parent) as new:
        os.rename(path.name, to.name, src_dir_fd=old, dst_dir_fd=new)


def quarantine(path: Path, rest: bytes | None = None, into: Path | None = None) -> Path:
    """Renames a file or folder and returns its new path. `rest` becomes the file in its place."""
    # The new name means nothing to git, and no sandbox can take it first.
    kept = (into or path.parent) / f"{path.name[:50]}.quarantined-{os.urandom(4).hex()}"
    if rest is not None:
        # In one step, since a git that found no config would write one with nothing else.
        with suppress(OSError), _draft(path) as (draft, folder):
            mode = os.lstat(path.name, dir_fd=folder).st_mode & 0o666 | 0o600
            _write_new(draft, folder, rest, mode)
            within = {"src_dir_fd": folder, "dst_dir_fd": folder}
            try:
                os.link(path.name, kept.name, follow_symlinks=False, **within)
            except OSError:  # Not every file system has hard links.
                os.rename(path.name, kept.name, **within)
        if os.path.lexists(kept):
            return kept
    move(path, kept)
    return kept


def quarantined_from(path: str) -> str | None:
    """Returns the path that a quarantined file had."""
    original, mark, _ = path.rpartition(".quarantined-")
    return original if mark else None


def open_regular(name: str, flags: int, folder: int, mode: int = 0o666) -> int:
    """Opens a file in an open folder. Raises `OSError` at a link, a pipe or the like."""
    fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "Not a regular file", name)
    return fd


@contextmanager
def replacing(name: str, folder: int, draft: str = "") -> Generator[str]:
    """Yields a spare name in an open folder. What is made under it then replaces `name`."""
    draft = draft or f".crenel-{os.urandom(6).hex()}"  # Git takes it for no ref or hook.
    try:
        yield draft
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def _write_new(name: str, folder: int, content: bytes, mode: int) -> None:
    with open(open_regular(name, CREATE, folder, 0o600), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)


@contextmanager
def _draft(path: Path) -> Generator[tuple[str, int]]:
    """Yields a spare name and its folder. What is made under that name then replaces `path`."""
    create_folders(path.parent)
    with _writable(path.parent) as folder, replacing(path.name, folder) as draft:
        yield draft, folder


def _writable(path: Path) -> AbstractContextManager[int]:
    grant_owner(path, stat.S_IRWXU)
    return _folder(path)


def _folder(path: Path) -> AbstractContextManager[int]:
    return closing_fd(open_folder(path))
