"""Starts processes, without a fork on macOS.

There the resolver, the proxy settings, FSEvents and SQLite may crash in a forked child. Once a
process has looked a name up, its child may even crash within `fork` itself.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

SELF_ARGV = (sys.executable, "-I", "-m", "crenel.app")
"""Starts Crenel's own command line, isolated so that no workspace can lend it a module."""

_BOOT = "import os, pickle, sys; pickle.load(sys.stdin.buffer)(); os._exit(0)"


def start(work: Callable[[], object], *needed: int) -> int:
    """Runs `work` in a child, and returns its id. Needs a picklable `work`, and no other thread.

    On Linux it is a fork, which keeps the imports, and elsewhere a new interpreter. The child has
    the descriptors `needed` under the same numbers, and may have others.
    """
    if sys.platform != "linux":
        return _start_afresh(work, needed)
    if child := os.fork():
        return child
    try:
        work()
    finally:
        os._exit(0)


def popen_options() -> dict[str, Any]:
    """Returns the `subprocess` options for a program that starts in `/`.

    It uses posix_spawn only if it has no folder to change to and no descriptors to close. A
    supervisor is in `/` already, and none of its descriptors is inheritable.
    """
    if sys.platform == "darwin" and os.getcwd() == "/":
        return {"close_fds": False}
    return {"cwd": "/"}


def _start_afresh(work: Callable[[], object], needed: tuple[int, ...]) -> int:
    """Runs `work` in a new interpreter. It may hold secrets, so it travels by pipe."""
    pickled = pickle.dumps(work)
    reader, writer = os.pipe()
    for fd in needed:
        os.set_inheritable(fd, True)
    silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    child = os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-c", _BOOT],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0), *silence],
    )
    os.close(reader)
    with suppress(BrokenPipeError), open(writer, "wb") as pipe:  # The child is dead already.
        pipe.write(pickled)
    return child
