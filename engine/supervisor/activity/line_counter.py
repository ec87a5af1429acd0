"""Keeps count of the files and lines that a run has changed, as its steps are taken."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ...record.events import StepTaken
from ...util.errors import CrenelError

if TYPE_CHECKING:
    from ...workspace.diff.review import FileDiff

# Counting rests this many times as long as it took, since it shares a core with the proxy.
REST = 20
# Past this many files or bytes that are new to a count, the steps' own numbers are added up.
_FILE_LIMIT, _BYTE_LIMIT = 2000, 20_000_000


class ChangeCounts(NamedTuple):
    files: int = 0
    added: int = 0
    removed: int = 0


class LineCounter:
    """Counts the net change, so that a line which is edited in five steps counts once."""

    def __init__(self, run_id: str, on_change: Callable[[], None]) -> None:
        self.counts = self._sums = ChangeCounts()
        self._run_id, self._on_change = run_id, on_change
        self._known: dict[object, tuple[int, int]] = {}
        """The lines added and removed, by a file's old and new state."""
        self._counting: asyncio.Task[None] | None = None
        self._is_stale = self._is_of_copy = False
        self._closing = asyncio.Event()

    def count_whole_copy(self) -> None:
        """Counts all the unapplied work in the run's copy, which earlier runs have had too."""
        self._is_of_copy = True
        self._count_soon()

    def add(self, step: StepTaken) -> None:
        if not step.files:
            return
        files, added, removed = self._sums
        self._sums = ChangeCounts(files + step.files, added + step.added, removed + step.removed)
        if files or self._is_of_copy:
            self._count_soon()
        else:
            self.counts = self._sums
            self._on_change()

    async def close(self) -> None:
        self._closing.set()
        if self._counting:
            await self._counting

    def _count_soon(self) -> None:
        self._is_stale = True
        self._counting = self._counting or asyncio.create_task(self._keep_counting())

    async def _keep_counting(self) -> None:
        while self._is_stale:
            self._is_stale, began = False, time.monotonic()
            self.counts = await asyncio.to_thread(self._count)
            self._on_change()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), REST * (time.monotonic() - began))
        self._counting = None

    def _count(self) -> ChangeCounts:
        with suppress(CrenelError, OSError):
            diffs = [((file.old, file.new), file) for file in self._files() if file.undone != "yes"]
            new = [key for key, file in diffs if key not in self._known and not file.is_unread]
            size = sum(side.size for key in new for side in key if side)
            if len(new) > _FILE_LIMIT or size > _BYTE_LIMIT:
                return self._sums._replace(files=len(diffs))
            self._known = {key: self._known.get(key) or file.counts for key, file in diffs}
            added, removed = (sum(self._known[key][n] for key, _ in diffs) for n in (0, 1))
            return ChangeCounts(len(diffs), added, removed)
        return self._sums

    def _files(self) -> "list[FileDiff]":
        from ...workspace.checkpoints.history import History
        from ...workspace.checkpoints.store import Store
        from ...workspace.diff.review import Review, diffs_of

        if not self._is_of_copy:
            return Review(History(self._run_id), Store()).files()
        from ...workspace.apply.unapplied import CopyWork

        return diffs_of(CopyWork(self._run_id).files, Store())
