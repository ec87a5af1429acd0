"""Finds the host's files that a sandbox looked for and is not shown, at no cost to its calls.

When a name is not found, Linux remembers that in a negative directory entry, and `openat2` with
`RESOLVE_CACHED` tells such a name from one that nobody asked for. The sandbox's root and home are
folders of the host, so Crenel can ask this of every name that the host has in the same place.
Nothing is found before Linux 5.12, on a tmpfs, or once the kernel has needed the memory.
"""

import os
import stat
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..guest.nofollow import OPEN_PATH, make_private_in, open_folder
from ..util.local_files import find_local
from ..util.paths import closing_fd

# How many folders are compared, and how many names in each.
_FOLDER_LIMIT, _NAME_LIMIT = 200, 1000
# A miss deeper than this below a top is one of a cache, which fills itself.
_DEPTH_LIMIT = 4
# What programs look for here is not a file that could be shown.
_PASSED_OVER = ("/dev", "/proc", "/run", "/sys", "/tmp", "/var/tmp")
# `struct open_how`, with RESOLVE_CACHED.
_IF_CACHED = struct.pack("3Q", OPEN_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, 0x20)


class FailedLookups:
    def __init__(self, tops: Mapping[Path, Path], shown: Iterable[Path]) -> None:
        """`tops` gives the folder that the sandbox has in the place of each of the host's.

        What is `shown` is passed over: the sandbox has the host's own there.
        """
        self._tops: Mapping[Path, Path] = tops if sys.platform == "linux" else {}
        self._passed_over = {*map(str, (*shown, *tops)), *_PASSED_OVER}

    def find(self, enters: Callable[[Path], bool]) -> list[Path]:
        """Returns what was missed in the tops, and in the host's folders that `enters` accepts."""
        return [path for _, path in self._missed(enters)]

    def forget(self) -> None:
        """Has the kernel forget the look-ups so far. No sandbox may be using these folders."""
        for folder, path in self._missed(lambda _folder: True):
            flags = os.O_CREAT | os.O_EXCL
            # The entry of a file that is removed while it is open is dropped, not made negative.
            with suppress(OSError), closing_fd(os.open(path.name, flags, 0, dir_fd=folder)):
                os.unlink(path.name, dir_fd=folder)

    def _missed(self, enters: Callable[[Path], bool]) -> Iterator[tuple[int, Path]]:
        """Yields each missed path of the host, with the sandbox's open folder that lacks it."""
        for top, own in self._tops.items():
            waiting = [Path()]
            for inner in islice(waiting, _FOLDER_LIMIT):  # It grows meanwhile.
                with suppress(OSError), closing_fd(open_folder(own / inner, start=str(own))) as fd:
                    host = str(top / inner)
                    names = (
                        name
                        for name in _host_names(top / inner)
                        if os.path.join(host, name) not in self._passed_over
                    )
                    for name, mode in _cached_modes(fd, names):
                        if not mode:
                            yield fd, top / inner / name
                        elif stat.S_ISDIR(mode) and len(inner.parts) + 1 < _DEPTH_LIMIT:
                            waiting += [inner / name] * enters(top / inner / name)


def make_folders(top: Path, names: Iterable[str]) -> None:
    """Makes the folders that many programs share, so that a look-up fails at the program's name."""
    for name in names:
        with suppress(OSError):
            os.close(open_folder(top / name, start=str(top), make=make_private_in))


def _host_names(folder: Path) -> list[str]:
    if not (found := find_local(folder, ())):
        return []
    with os.scandir(found[0]) as entries:
        return sorted(entry.name for entry in islice(entries, _NAME_LIMIT))


def _cached_modes(folder: int, names: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Yields each name that the kernel knows of, with its mode, or with 0 if it is missing."""
    from ..guest.syscalls import call

    for name in names:
        try:
            opened = call("openat2", folder, os.fsencode(name), _IF_CACHED, len(_IF_CACHED))
        except FileNotFoundError:
            yield name, 0
        except OSError:
            continue
        else:
            with closing_fd(opened):
                mode = os.fstat(opened).st_mode
            yield name, mode
