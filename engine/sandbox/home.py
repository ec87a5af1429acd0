"""Keeps a sandbox's home, and makes the places in it at which the host's files appear.

Every run of a project can write to the home, also while another starts. So no link in it is
followed, and neither bubblewrap nor an engine is ever given a mount point in it.
"""

import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..guest.nofollow import change_mode, grant_owner, make_private_in, open_folder
from ..model import guest_paths
from ..model.mount import Mount
from ..util import paths
from ..util.errors import CrenelError

type Kind = Literal["folder", "file", "link"]
"""What a place is: a mount point for a folder or a file, or a link to its path on the host."""

_ASIDE = ".crenel-aside"
# Far longer than any real file of settings.
_SETTINGS_LIMIT = 1 << 16


def path_inside(mounts: Iterable[Mount], *, has_image: bool) -> Path:
    """Returns `$HOME`: the host's own path, unless an image or a mount has a claim to that."""
    host = guest_paths.host_home()
    covering = {host, *host.parents, *host.resolve().parents}
    is_free = host not in (Path("/"), Path("/tmp")) and all(
        m.target not in covering for m in mounts
    )
    return host if is_free and not has_image else guest_paths.HOME


def outermost_in_home(targets: Iterable[Path]) -> list[Path]:
    """Returns the targets below the host's home folder that lie within no other below it."""
    below = f"{guest_paths.host_home()}/"
    found: list[Path] = []
    for target in sorted(target for target in targets if str(target).startswith(below)):
        if not (found and target.is_relative_to(found[-1])):
            found.append(target)
    return found


class SandboxHome:
    """Makes places for a run, and takes back those of earlier runs once no other run is live."""

    def __init__(
        self, folder: Path, say: Callable[[str], None], lasting: Path | None = None
    ) -> None:
        self.folder, self._say = folder, say
        self.lasting = lasting or folder
        """The home of which `folder` is a copy for one run, or else `folder` itself."""
        self.path = guest_paths.HOME
        """Where the sandbox has it."""
        self._list = folder.with_name("home-places")
        self._in_use: int | None = None

    def reserve(self, places: Mapping[Path, Kind]) -> None:
        """Makes each place, which is named by its path on the host, and the folders above it."""
        host = f"{guest_paths.host_home()}/"
        wanted: dict[str, Kind] = {}
        for place, kind in places.items():
            wanted[name := str(place).removeprefix(host)] = kind
            while (name := name.rpartition("/")[0]) and name not in wanted:
                wanted[name] = "folder"
        grant_owner(paths.make_private(self.folder), paths.PRIVATE)
        with paths.locked(self._list):
            before = {*filter(None, os.fsdecode(self._list.read_bytes()).split("\0"))}
            is_alone = self._join()
            made = {
                name
                for name in before
                if not is_alone or (name in wanted and self._fits(name, wanted[name]))
            }
            for name in sorted(before - made, reverse=True):
                self._take_back(name)
            try:
                for name, kind in sorted(wanted.items()):
                    if self._fits(name, kind):
                        continue
                    if kind == "link" and name in before and not is_alone:
                        self._say(f"~/{name} is in use by another run. Here it is at {host}{name}")
                    elif self._make(name, kind):
                        made.add(name)
            finally:
                if made != before:
                    self._list.write_bytes(os.fsencode("\0".join(made)))

    def if_alone(self, work: Callable[[], None]) -> None:
        """Does something to the home unless another run uses it. None can start meanwhile."""
        with paths.locked(self._list):
            if self._join():
                work()

    def leave(self) -> None:
        """Marks the home as no longer in use by this run."""
        if self._in_use is not None:
            os.close(self._in_use)
            self._in_use = None

    def add_setting(self, name: str, text: bytes, *, last: bool = False) -> None:
        """Appends a paragraph to a file that lacks it, or with `last` does not end in it.

        Anything odd in the file's place is left as it is.
        """
        place = self.folder / name
        flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            suppress(OSError),
            paths.closing_fd(
                open_folder(place.parent, start=str(self.folder), make=make_private_in)
            ) as folder,
            paths.closing_fd(os.open(place.name, flags, 0o600, dir_fd=folder)) as file,
        ):
            found = os.fstat(file)
            if stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
                content = os.read(file, _SETTINGS_LIMIT)
                has_it = content.endswith(text) if last else text.strip() in content
                if len(content) < _SETTINGS_LIMIT and not has_it:
                    is_ended = not content or content.endswith(b"\n\n")
                    os.write(file, text if is_ended else b"\n\n" + text)

    def _join(self) -> bool:
        """Marks the home as in use for as long as this process lives. Returns whether it is alone.

        Removing a mount point would take the mount away from the run that uses it.
        """
        if self._in_use is None:
            self._in_use = os.open(self.folder.with_name("home-in-use"), os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
        return True

    def _fits(self, name: str, kind: Kind) -> bool:
        with suppress(OSError):
            if kind == "link":
                return os.readlink(f"{self.folder}/{name}") == str(guest_paths.host_home() / name)
            mode = os.lstat(f"{self.folder}/{name}").st_mode
            if kind == "file":
                return not stat.S_ISDIR(mode)
            return stat.S_ISDIR(mode) and mode & paths.PRIVATE == paths.PRIVATE
        return False

    def _make(self, name: str, kind: Kind) -> bool:
        """Makes a place, and returns whether it is new. What is in the way is moved aside."""
        last = name.rpartition("/")[2]
        try:
            with paths.closing_fd(self._open_parent(name)) as folder:
                with suppress(FileNotFoundError):
                    mode = os.lstat(last, dir_fd=folder).st_mode
                    if kind == "folder" and stat.S_ISDIR(mode):
                        change_mode(folder, last, mode | paths.PRIVATE)
                        return False
                    if not _remove_if_place(name, folder):
                        self._move_aside(name, folder)
                if kind == "folder":
                    make_private_in(last, folder)
                elif kind == "link":
                    os.symlink(guest_paths.host_home() / name, last, dir_fd=folder)
                else:
                    os.close(os.open(last, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        except OSError as error:
            raise CrenelError(
                f"cannot make a place for ~/{name} in the sandbox's home: {error.strerror}. "
                f"Remove what is in the way in {self.folder}, or use --fresh-home"
            ) from None
        return True

    def _move_aside(self, name: str, folder: int) -> None:
        aside = name + _ASIDE
        if os.path.lexists(self.folder / aside):
            aside += f"-{os.urandom(4).hex()}"
        os.rename(Path(name).name, Path(aside).name, src_dir_fd=folder, dst_dir_fd=folder)
        self._say(f"the sandbox's own ~/{name} was in the way of the host's, and is now ~/{aside}")

    def _take_back(self, name: str) -> None:
        """Puts back what was moved aside, unless a sandbox has put its own in that place."""
        last = name.rpartition("/")[2]
        with suppress(OSError), paths.closing_fd(self._open_parent(name)) as folder:
            if not os.path.lexists(self.folder / name) or _remove_if_place(name, folder):
                os.rename(last + _ASIDE, last, src_dir_fd=folder, dst_dir_fd=folder)

    def _open_parent(self, name: str) -> int:
        return open_folder((self.folder / name).parent, start=str(self.folder))


def _remove_if_place(name: str, folder: int) -> bool:
    """Removes an empty folder, an empty file or a link of Crenel's, and returns whether it did."""
    last = name.rpartition("/")[2]
    found = os.lstat(last, dir_fd=folder)
    with suppress(OSError):
        if stat.S_ISDIR(found.st_mode):
            os.rmdir(last, dir_fd=folder)
            return True
        if not found.st_size or Path(os.readlink(last, dir_fd=folder)) == (
            guest_paths.host_home() / name
        ):
            os.unlink(last, dir_fd=folder)
            return True
    return False
