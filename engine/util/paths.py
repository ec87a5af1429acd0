"""Locates, locks and writes Crenel's files, under `CRENEL_HOME` or the platform's usual folders."""

import fcntl
import os
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ..guest.nofollow import PRIVATE, closing_fd
from .errors import CrenelError

_REAL_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def _folder(xdg_variable: str, xdg_default: str) -> Path:
    if home := os.environ.get("CRENEL_HOME"):
        return Path(home).expanduser().resolve()
    if sys.platform == "darwin":
        return (Path.home() / "Library/Application Support").resolve() / "crenel"
    base = os.environ.get(xdg_variable, "")
    return (Path(base) if os.path.isabs(base) else Path.home() / xdg_default).resolve() / "crenel"


def config_dir() -> Path:
    """Returns the folder for the user's own files: `config.yaml`, fragments, keys and grants."""
    return _folder("XDG_CONFIG_HOME", ".config")


def state_dir() -> Path:
    """Returns the folder for what Crenel produces: runs, and what it remembers of each project."""
    return _folder("XDG_STATE_HOME", ".local/state")


def relay_marker() -> Path:
    """Returns the file that says that the relay has been used, so `clean` has volumes to find."""
    return state_dir() / "relay-used"


def runs_dir() -> Path:
    return state_dir() / "runs"


def run_dir(run_id: str) -> Path:
    return runs_dir() / f"run_{run_id}"


def live_dir(run_id: str) -> Path:
    """Returns the folder that holds a run's sockets and mounted files for as long as it runs."""
    return state_dir() / "live" / run_id


def zones_dir(run_id: str) -> Path:
    """Returns the folder that holds a live folder for each of a run's zones."""
    return live_dir(run_id) / "zones"


def pods_dir() -> Path:
    """Returns the folder with a file `RUN.POD.json` for each pod that is not yet deleted."""
    return state_dir() / "pods"


def checkpoints_dir() -> Path:
    """Returns the folder for the saved contents of workspaces, and each run's steps."""
    return state_dir() / "checkpoints"


def private_dir(run_id: str) -> Path:
    """Returns the folder of a run's private git directories, kept until their work is back."""
    return state_dir() / "private" / run_id


def installation() -> list[Path]:
    """Returns the folders of Crenel and its Python, which the host will run again."""
    source = Path(__file__).parents[2]
    found = [Path(sys.prefix), Path(sys.base_prefix)]
    found += [source / name for name in ("app", "engine", "widgets")]
    return [path.resolve() for path in found if path.exists()]


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise CrenelError("the current folder has been removed. Change to another") from None


def nearest_writable(folder: Path) -> Path | None:
    """Returns `folder`, or the first above it in which the user can make something."""
    return next((each for each in (folder, *folder.parents) if os.access(each, os.W_OK)), None)


def is_within(path: Path, folder: Path) -> bool:
    """Returns whether an absolute path is a folder or lies below it, by their names alone.

    It is for loops over mounts: `Path.is_relative_to` makes an object for each parent.
    """
    return f"{path}/".startswith(f"{str(folder).removesuffix('/')}/")


def make_private(folder: Path) -> Path:
    """Creates `folder` and any missing parent, so that only the user can open them."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(PRIVATE, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Yields a temporary path. The file that the block makes there replaces `path` in one step."""
    # A sandbox that can write the folder cannot guess this name.
    draft = make_private(path.parent) / f".crenel-{os.urandom(8).hex()}"
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing_private(path: Path) -> Generator[BinaryIO]:
    """Opens a file that only the user can read. It replaces `path` unless the block raises."""
    with replacing(path) as draft, open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
        yield file


def write_private(path: Path, content: bytes) -> None:
    """Replaces `path` in one step with a file that only the user can read."""
    with writing_private(path) as file:
        file.write(content)


def modified(path: Path) -> float:
    """Returns when a file was last changed, or 0 if that cannot be told."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


@contextmanager
def locked(
    path: Path, *, is_folder: bool = False, shared: bool = False, wait: bool = True
) -> Generator[None]:
    """Holds a `flock` on a folder, or on a file that it makes if need be.

    Without `wait`, it raises BlockingIOError if another holder is in the way.
    """
    how = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    flags = os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT
    with closing_fd(os.open(path, flags, 0o600)) as fd:
        fcntl.flock(fd, how)
        yield


def sync_path(path: Path, sync: Callable[[int], None] = os.fsync) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    with closing_fd(os.open(path, os.O_RDONLY)) as fd:
        sync(fd)


def identity(path: Path) -> tuple[int, int] | None:
    """Returns a file's device and inode, the same under any case variant or bind mount."""
    with suppress(OSError, ValueError):
        found = path.lstat()
        return found.st_dev, found.st_ino
    return None


def flush_drive(fd: int) -> None:
    """Flushes the drive's own cache, where `os.fsync` leaves the bytes on macOS. Call it after."""
    if sys.platform == "darwin":
        with suppress(OSError):  # A network volume has no such call.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def remove_tree(folder: Path) -> None:
    """Removes what it can of a folder, follows no link, and raises nothing.

    A sandbox may have closed parts of it, or nested it deeper than a path or the limit on open
    descriptors reaches. So each inner folder is opened up and moved to the top to be emptied.
    """
    with suppress(OSError), closing_fd(os.open(folder, _REAL_FOLDER)) as top:
        waiting = ["."]
        while waiting:
            with suppress(OSError):
                _empty(name := waiting.pop(), top, waiting)
                os.rmdir(name, dir_fd=top)
        os.rmdir(folder)


def _empty(name: str, top: int, moved: list[str]) -> None:
    """Removes a folder's files and empty folders. Moves the others into `top`, and lists them."""
    with closing_fd(os.open(name, _REAL_FOLDER, dir_fd=top)) as fd:
        for entry in [*os.scandir(fd)]:
            with suppress(OSError):
                if not entry.is_dir(follow_symlinks=False):
                    os.unlink(entry.name, dir_fd=fd)
                    continue
                try:
                    os.rmdir(entry.name, dir_fd=fd)
                except OSError:
                    with suppress(PermissionError):  # Another user's may be open already.
                        os.chmod(entry.name, PRIVATE, dir_fd=fd)
                    os.rename(entry.name, new := os.urandom(8).hex(), src_dir_fd=fd, dst_dir_fd=top)
                    moved.append(new)
