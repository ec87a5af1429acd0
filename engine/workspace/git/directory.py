"""Reads and writes a git directory that another process may be changing. No link is followed."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...guest.nofollow import open_folder
from ...util.paths import closing_fd
from .. import files

# Room for the packed refs of half a million branches.
SIZE_LIMIT = 64 << 20
# Seconds. Git waits as long for the lock of a ref.
_LOCK_WAIT = 0.1
_DEPTH_LIMIT = 64
_REAL_FOLDER = os.O_DIRECTORY | os.O_NOFOLLOW | os.O_NONBLOCK
_LOCK_MARK = b"locked by crenel\n"


class Busy(Exception):
    """Says that a git process holds a lock, or has changed what was about to be replaced."""


def retry_while_busy(action: Callable[[], object], seconds: float, pause: float) -> None:
    """Calls `action` until it no longer raises `Busy`, or until the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() <= deadline:
        with suppress(Busy):
            action()
            return
        time.sleep(pause)
    action()


class Directory(NamedTuple):
    """Gives access to the files under one folder.

    Its methods take relative paths with no `..`, and raise `OSError` at a link or a pipe.
    """

    root: Path
    """No sandbox can change the way to this folder."""
    inner: str = ""

    @property
    def path(self) -> Path:
        return self.root / self.inner

    def below(self, name: str) -> "Directory":
        return Directory(self.root, f"{self.inner}/{name}".strip("/"))

    def opened(self, name: str = "", create: bool = False) -> AbstractContextManager[int]:
        """Gives a folder's descriptor. `create` makes missing folders like the one above."""
        start, make = f"{self.root}/", _make_folder if create else None
        return closing_fd(open_folder(f"{start}{self.inner}/{name}", start=start, make=make))

    def open(self, name: str, flags: int = os.O_RDONLY) -> BinaryIO:
        """Opens a regular file. With `O_CREAT`, it also makes any missing folder."""
        with self.opened(os.path.dirname(name), create=bool(flags & os.O_CREAT)) as folder:
            fd = files.open_regular(os.path.basename(name), flags, folder)
        return open(fd, "ab" if flags & os.O_APPEND else "rb")

    def read(self, name: str, limit: int = SIZE_LIMIT) -> bytes | None:
        """Returns a file's content, or None if there is no file."""
        with suppress(FileNotFoundError), self.opened(os.path.dirname(name)) as folder:
            return read_at(folder, os.path.basename(name), limit)
        return None

    def line(self, name: str) -> str:
        """Returns the text of a small file, which is empty if the file cannot be read."""
        with suppress(OSError):
            return os.fsdecode(self.read(name, 8192) or b"").strip().replace("\0", "")
        return ""

    def tail(self, name: str, size: int) -> bytes:
        """Returns the whole lines among a file's last `size` bytes, or nothing on an error."""
        with suppress(OSError), self.open(name) as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size).partition(b"\n")[2] if start else file.read(size)
        return b""

    def names(self, name: str = "") -> dict[str, bool]:
        """Lists a folder, with whether each entry is a folder. A missing one is empty."""
        try:
            with self.opened(name) as folder:
                listed = os.open(".", os.O_RDONLY, dir_fd=folder)
        except FileNotFoundError:
            return {}
        with closing_fd(listed), os.scandir(listed) as entries:
            return {each.name: each.is_dir(follow_symlinks=False) for each in entries}

    def walk(self, name: str) -> Iterator[tuple[str, list[str]]]:
        """Yields a folder and each one in it, with the names of the other entries."""
        if name.count("/") > _DEPTH_LIMIT:
            raise OSError(errno.ENAMETOOLONG, "Folders are nested too deeply", name)
        found = self.names(name)
        yield name, [each for each, is_folder in found.items() if not is_folder]
        for each, is_folder in found.items():
            if is_folder:
                yield from self.walk(f"{name}/{each}")

    def write(self, name: str, content: bytes, modified_ns: int = 0) -> None:
        """Creates or replaces a file in one step."""
        with self.replacing(name) as file:
            file.write(content)
            file.flush()
            if modified_ns:
                os.utime(file.fileno(), ns=(modified_ns, modified_ns))

    @contextmanager
    def replacing(self, name: str) -> Generator[BufferedRandom]:
        """Yields a new file with its folder's permissions, which then takes the name."""
        with (
            self.opened(os.path.dirname(name), create=True) as folder,
            files.replacing(os.path.basename(name), folder) as draft,
            open(files.open_regular(draft, files.CREATE, folder), "w+b") as file,
        ):
            with suppress(OSError):  # Some file systems have no permissions.
                os.fchmod(file.fileno(), os.fstat(folder).st_mode & 0o666)
            yield file

    def append(self, name: str, content: bytes) -> None:
        with self.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
            file.write(content)

    def remove(self, name: str, keep: int = 1) -> None:
        """Removes a file, and the folders that this empties, but for the first `keep` of them."""
        parts = name.split("/")
        with suppress(FileNotFoundError), self.opened("/".join(parts[:-1])) as folder:
            os.unlink(parts[-1], dir_fd=folder)
        with suppress(OSError):
            for depth in reversed(range(keep, len(parts) - 1)):
                with self.opened("/".join(parts[:depth])) as folder:
                    os.rmdir(parts[depth], dir_fd=folder)

    def move_out(self, name: str, folder: Path) -> None:
        """Moves a file or folder, if it exists, into a folder on the same file system."""
        with suppress(FileNotFoundError), self.opened(os.path.dirname(name)) as outer:
            os.rename(os.path.basename(name), folder / os.urandom(6).hex(), src_dir_fd=outer)

    @contextmanager
    def locked(self, name: str) -> Generator[None]:
        """Holds git's lock on a file, or raises `Busy`."""

        def take() -> None:
            try:
                self.open(lock, files.CREATE).close()
            except FileExistsError:
                raise Busy(f"{self.path / lock} exists") from None

        lock = f"{name}.lock"
        retry_while_busy(take, _LOCK_WAIT, pause=0.002)
        try:
            yield
        finally:
            self.remove(lock, keep=2)

    @contextmanager
    def locked_recoverably(self, name: str) -> Generator[None]:
        """Holds git's lock, with a mark by which `remove_stale_lock` knows it after a kill."""
        self.remove_stale_lock(name)
        with ExitStack() as held, self.locked(name):
            lock = held.enter_context(self.open(f"{name}.lock"))
            with suppress(OSError):  # Not every file system has `flock`.
                fcntl.flock(lock, fcntl.LOCK_EX)
                self.append(f"{name}.lock", _LOCK_MARK)
            yield

    def remove_stale_lock(self, name: str) -> None:
        """Removes a lock that Crenel held when it was killed."""
        with suppress(OSError), self.open(f"{name}.lock") as lock:
            if lock.read(len(_LOCK_MARK)) == _LOCK_MARK:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock.fileno()).st_nlink:
                    self.remove(f"{name}.lock")


def is_malformed(error: OSError) -> bool:
    """Tells whether the cause is a link, a special file or an absurd size, and not the machine."""
    causes = errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO, errno.EFBIG, errno.ENAMETOOLONG
    return error.errno in causes


@contextmanager
def if_readable() -> Generator[None]:
    """Passes over a file that has gone, or that git could not read either."""
    try:
        yield
    except OSError as error:
        if not (isinstance(error, FileNotFoundError) or is_malformed(error)):
            raise


def read_at(folder: int, name: str, limit: int) -> bytes:
    """Returns the content of a regular file in an open folder."""
    with closing_fd(files.open_regular(name, os.O_RDONLY, folder)) as fd:
        if (size := os.lseek(fd, 0, os.SEEK_END)) > limit:
            raise OSError(errno.EFBIG, "File too large", name)
        return os.pread(fd, size, 0)


def _make_folder(name: str, outer: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=outer)
        made = os.open(name, os.O_RDONLY | _REAL_FOLDER, dir_fd=outer)
        with closing_fd(made), suppress(OSError):
            os.fchmod(made, stat.S_IMODE(os.fstat(outer).st_mode))
