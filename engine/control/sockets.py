"""Listens on and connects to the Unix sockets in a run's live folder."""

import os
import socket
import sys
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from ..guest.channel import set_buffer_sizes
from ..util import paths

# The size of `sun_path` on macOS, with its final zero.
_ADDRESS_SIZE = 104


def control_path(run_id: str) -> Path:
    return paths.live_dir(run_id) / "control.sock"


@contextmanager
def _address(path: Path) -> Generator[str]:
    """Yields a short name for the path, by descriptor or link: an address holds about 100 bytes."""
    if sys.platform == "linux":
        with paths.closing_fd(os.open(path.parent, os.O_PATH)) as folder:
            yield f"/proc/self/fd/{folder}/{path.name}"
    elif len(bytes(path)) < _ADDRESS_SIZE:
        yield str(path)
    else:
        from tempfile import TemporaryDirectory

        # Not TMPDIR, which may be long itself, or in a workspace.
        with TemporaryDirectory(prefix="crenel-", dir="/tmp") as private:
            os.symlink(path.parent, f"{private}/at")
            yield f"{private}/at/{path.name}"


def listen(path: Path) -> socket.socket:
    listener = set_buffer_sizes(socket.socket(socket.AF_UNIX))
    with _address(path) as address:
        listener.bind(address)
    listener.listen()
    return listener


def connect(path: Path) -> socket.socket:
    connection = set_buffer_sizes(socket.socket(socket.AF_UNIX))
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
