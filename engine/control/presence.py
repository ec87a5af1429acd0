"""Whether a dashboard is open, and so whether anyone could answer a question.

Each dashboard holds a read lock on one file. The kernel drops it when the dashboard dies, and a
run that starts later sees it before its first request.
"""

import fcntl
import struct
from collections.abc import Generator
from contextlib import contextmanager
from typing import BinaryIO

from .. import paths

# Linux's `struct flock`: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")


def _lock(command: int, kind: int, file: BinaryIO) -> int:
    return _FLOCK.unpack(fcntl.fcntl(file, command, _FLOCK.pack(kind, 0, 0, 0, 0)))[0]


def _open() -> BinaryIO:
    return (paths.make_private(paths.state_dir()) / "dashboards.lock").open("a+b")


@contextmanager
def dashboard_open() -> Generator[None]:
    with _open() as file:
        _lock(fcntl.F_OFD_SETLK, fcntl.F_RDLCK, file)
        yield


def any_dashboard() -> bool:
    with _open() as file:
        return _lock(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, file) != fcntl.F_UNLCK
