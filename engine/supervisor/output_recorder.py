"""Records the command's output once the files of secrets written before it have been read."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from ..record.schema import ScreenText, Stream
from ..record.writer import Recorder

# Output waits at most this many seconds for a busy monitor, and at most this much of it.
PATIENCE, HELD_LIMIT = 2, 1024 * 1024
# For a sandbox on another machine it waits as long as the transfer takes, and past HELD_LIMIT the
# command waits too. This bounds what cannot be made to wait, such as the reports of its commands.
REMOTE_LIMIT = 32 * HELD_LIMIT
# A command that keeps writing and printing has the monitor asked no more often than this.
REST = 0.02


class OutputRecorder:
    """Holds output only while the monitor has changes to look at."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._known = recorder, recorder.redactor.known
        self._held: deque[tuple[int, Callable[[], None]]] = deque()
        self._added = self._recorded = 0
        """How many bytes have been held, and how many of those are recorded."""
        self._waiting: asyncio.Task[None] | None = None

    def add(self, stream: Stream, data: bytes | ScreenText) -> None:
        self.add_write(_size(data), partial(self._record, stream, data))

    def add_write(self, size: int, write: Callable[[], None]) -> None:
        """Calls `write`, which records some bytes of the sandbox's text, in its turn."""
        pending = None if self._waiting else self._known.catch_up()
        if not (pending or self._waiting):
            write()
            return
        self._held.append((size, write))
        self._added += size
        self._known.refresh()  # By the time that it is recorded, a file may have other values.
        limit = REMOTE_LIMIT if self._known.files_are_remote else HELD_LIMIT
        self._record_until(self._added - limit)
        self._waiting = self._waiting or asyncio.create_task(self._wait(pending, self._added))

    @property
    def is_full(self) -> bool:
        """Says whether the caller should await `finish` before it adds more."""
        return self._added - self._recorded > HELD_LIMIT

    async def finish(self) -> None:
        """Waits until all output is recorded."""
        if self._waiting:
            await self._waiting

    async def _wait(self, pending: Awaitable[None] | None, covered: int) -> None:
        while True:
            if pending:
                answer = asyncio.ensure_future(pending)
                await asyncio.wait([answer], timeout=PATIENCE)
                while self._known.files_are_remote and not answer.done():
                    await asyncio.wait([answer], timeout=PATIENCE)
            self._record_until(covered)
            if not self._held:
                break
            await asyncio.sleep(0 if self.is_full else REST)
            pending, covered = self._known.catch_up(), self._added
        self._waiting = None

    def _record_until(self, size: int) -> None:
        while self._recorded < size:
            count, write = self._held.popleft()
            self._recorded += count
            write()

    def _record(self, stream: Stream, data: bytes | ScreenText) -> None:
        if isinstance(data, bytes):
            self._recorder.console(stream, data)
        else:
            self._recorder.screen(stream, data)


def _size(data: bytes | ScreenText) -> int:
    return len(data) if isinstance(data, bytes) else 1 + sum(map(len, data["lines"]))
