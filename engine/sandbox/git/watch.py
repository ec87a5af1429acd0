"""Calls back when one of a few files changes, at no cost while none does."""

import asyncio
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from ...workspace.inotify import OVERFLOW, Inotify

# Seconds. Lets a writer finish, and bounds the work that a storm of changes can cause.
_DELAY = 0.05


class Watch:
    """Does nothing if the user is out of inotify instances."""

    def __init__(self, files: Collection[Path], on_change: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_change = on_change
        self._inotify = Inotify()
        self._due: asyncio.Handle | None = None
        watches = {folder: self._watch(folder) for folder in {file.parent for file in files}}
        self._wanted = {(watches[file.parent], file.name) for file in files} | {(OVERFLOW, "")}
        self._listen()

    def stop(self) -> None:
        if self._inotify.fd >= 0:
            self._loop.remove_reader(self._inotify.fd)
        if self._due:
            self._due.cancel()

    def _watch(self, folder: Path) -> int | None:
        with suppress(OSError):
            fd = os.open(folder, os.O_PATH)
            watch = self._inotify.watch(fd)
            os.close(fd)
            return watch
        return None

    def _listen(self) -> None:
        if self._inotify.fd >= 0:
            self._loop.add_reader(self._inotify.fd, self._stirred)

    def _stirred(self) -> None:
        self._loop.remove_reader(self._inotify.fd)
        self._due = self._loop.call_later(_DELAY, self._look)

    def _look(self) -> None:
        self._listen()
        if not self._wanted.isdisjoint(self._inotify.read()):
            self._on_change()
