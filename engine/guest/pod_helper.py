"""Runs in a pod's helper container: provides init's Python, serves the files, and starts init."""

import os
import select
import socket
import struct
import sys
from contextlib import suppress

from . import pod_paths

_SOURCES = f"{pod_paths.INIT}/sources"
# A new interpreter, so that it has loaded only what init does. The search of PATH needs `warnings`.
_COPY_PYTHON = f"""\
import sys, warnings
sys.path.append({_SOURCES!r})
import guest.pod_entry, guest.relay, guest.python_copy
guest.python_copy.copy_loaded({pod_paths.LOADER!r}, {pod_paths.PYTHON!r})"""
# What precedes a file in a zip archive: a signature, its size, and those of its name and extras.
_ZIP_ENTRY, _ZIP_SIGNATURE = struct.Struct("<4s14xI4xHH"), b"PK\3\4"


def main(relay: socket.socket, files: socket.socket, code: bytes) -> None:
    """Serves `files` until it ends, and gives `relay` to init. `code` is this package, zipped."""
    if not os.fork():
        files.close()
        try:
            _start_init(relay, code)
        except OSError as error:
            os.write(2, str(error).encode())
        finally:
            os._exit(0)
    relay.close()
    from .transfer import server

    server.serve(files, pod_paths.FILES)


def _start_init(relay: socket.socket, code: bytes) -> None:
    _unzip(code)
    os.mknod(pod_paths.BLANK, 0o444)
    os.mkdir(pod_paths.INTERFACES)
    os.symlink("/sys/devices/virtual/net/lo", f"{pod_paths.INTERFACES}/lo")
    python = [sys.executable, "-I", "-S", "-X", f"pycache_prefix={pod_paths.BYTECODE}"]
    copier = os.posix_spawn(python[0], [*python, "-c", _COPY_PYTHON], os.environ)
    if os.waitpid(copier, 0)[1]:
        raise OSError("cannot copy Python from the relay's image")
    with socket.create_server(pod_paths.HANDOVER, family=socket.AF_UNIX) as listener:
        # The supervisor asks init nothing until the source of every mount has arrived.
        select.select([relay], [], [])
        with suppress(FileExistsError):
            os.mkfifo(pod_paths.START)
        os.close(os.open(pod_paths.START, os.O_WRONLY))
        init = listener.accept()[0]
    os.unlink(pod_paths.HANDOVER)
    with init, init.makefile("rb") as report:
        if (problem := report.readline()) != b"\n":
            raise OSError(problem.decode().strip() or "the sandbox ended while it was starting")
        socket.send_fds(init, [b"\n"], [relay.fileno(), 2])


def _unzip(archive: bytes) -> None:
    """Writes out an uncompressed archive. To compile `zipfile` would add 0.1 s to every start."""
    at = 0
    while archive.startswith(_ZIP_SIGNATURE, at):
        _, size, name_size, extra_size = _ZIP_ENTRY.unpack_from(archive, at)
        at += _ZIP_ENTRY.size
        path = f"{_SOURCES}/{archive[at : at + name_size].decode()}"
        at += name_size + extra_size + size
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(archive[at - size : at])
