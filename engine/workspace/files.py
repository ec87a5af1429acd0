"""File access in folders that a sandbox may be changing. Nothing here follows a link."""

import os
import stat
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path

from .nofollow import grant_owner, open_folder, settled_time

# Ten times a config with a thousand branches.
SIZE_LIMIT = 1 << 20
# The kernel gives up on a path after this many links.
_LINK_LIMIT = 40
_UNREADABLE = b"\0"

type Stamp = tuple[int, int, int] | None


def within(path: Path, roots: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, roots))


def link_at(path: Path | str) -> str | None:
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None


def route(path: Path) -> tuple[Path, dict[Path, str]]:
    """Where an absolute path leads, and each link on the way with its text, in order."""
    here, ahead = "/", list(reversed(path.parts))  # Text is quicker than paths.
    links: dict[Path, str] = {}
    followed = 0
    while ahead:
        part = ahead.pop()
        here = os.path.dirname(here) if part == ".." else os.path.join(here, part)
        if followed < _LINK_LIMIT and (text := link_at(here)):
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
    """None if there is no file. One that is huge, special or unreadable gives a mark instead."""
    try:
        with _folder(path.parent) as folder:
            found = os.lstat(path.name, dir_fd=folder)
            if stat.S_ISDIR(found.st_mode):
                return None
            if stat.S_ISREG(found.st_mode):
                with suppress(OSError), open(_open(path.name, os.O_RDONLY, folder), "rb") as file:
                    if len(content := file.read(SIZE_LIMIT + 1)) <= SIZE_LIMIT:
                        return content
                os.lstat(path.name, dir_fd=folder)  # It may just have been removed.
            return _UNREADABLE + b"%d %d" % (found.st_ino, found.st_ctime_ns)
    except (OSError, ValueError):
        return None


def is_unreadable(content: bytes) -> bool:
    return content.startswith(_UNREADABLE)


def is_executable(path: Path) -> bool:
    with suppress(OSError):
        return bool(path.lstat().st_mode & stat.S_IXUSR)
    return False


def has_hard_link(path: Path) -> bool:
    with suppress(OSError):
        found = path.lstat()
        return found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)
    return False


def stamp(path: Path) -> Stamp:
    """Returns a value that changes with the file."""
    try:
        found = os.lstat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, settled_time(found)


def is_settled(stamp: Stamp) -> bool:
    """Tells whether a further write would change the stamp, however coarse the disk's clock."""
    return not stamp or bool(stamp[2])


def overwrite(path: Path, content: bytes, mode: int) -> None:
    """Keeps the inode, and so a mount on it. No reader sees the old text's tail after the new."""
    with _folder(path.parent) as folder, open(_open(path.name, os.O_RDWR, folder), "wb") as file:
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
    """Does as `put`, for a link."""
    with _draft(path) as (draft, folder):
        os.symlink(text, draft, dir_fd=folder)


def create_folder(path: Path) -> None:
    with _folder(path.parent) as folder:
        os.mkdir(path.name, dir_fd=folder)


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
    kept = (into or path.parent) / _spare_name(path, "quarantined")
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


def _spare_name(path: Path, kind: str) -> str:
    """Returns a name that means nothing to git, and that no sandbox can take first."""
    return f"{path.name[:50]}.{kind}-{os.urandom(4).hex()}"


def _write_new(name: str, folder: int, content: bytes, mode: int) -> None:
    with open(_open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)


@contextmanager
def _draft(path: Path) -> Generator[tuple[str, int]]:
    """Yields a spare name and its folder. What is made under that name then replaces `path`."""
    for above in reversed(path.parents):
        if not os.path.lexists(above):
            create_folder(above)
    draft = _spare_name(path, "draft")
    with _writable(path.parent) as folder:
        try:
            yield draft, folder
            os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _open(name: str, flags: int, folder: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


@contextmanager
def _writable(path: Path) -> Generator[int]:
    grant_owner(path, stat.S_IRWXU)
    with _folder(path) as folder:
        yield folder


@contextmanager
def _folder(path: Path) -> Generator[int]:
    folder = open_folder(path)
    try:
        yield folder
    finally:
        os.close(folder)
