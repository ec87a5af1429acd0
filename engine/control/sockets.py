"""Unix sockets in a run's live folder."""

import os
import socket
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from .. import paths


def control_path(run_id: str) -> Path:
    return paths.live_dir(run_id) / "control.sock"


@contextmanager
def _address(path: Path) -> Generator[str]:
    """An address holds about 100 bytes, so name the folder by a descriptor."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(path) as address:
        listener.bind(address)
    listener.listen()
    return listener


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
