"""Records the workspace's changes while a run lasts, and counts what they come to."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .. import paths
from ..record.writer import Recorder
from .tree import NAME_LIMIT, Change, Tree

# The longest that listing the workspace holds up the command. The rest is listed while it runs.
HEAD_START = 0.03
# The longest that the last changes hold up the end of the run.
LAST_LOOK = 1
# Changes this close together count as one, so that a temporary file leaves no trace.
WINDOW = 0.25
# Work in one turn of the loop, so that requests and approvals do not wait.
SLICE = 0.002
# A file that keeps changing, such as a log, is recorded once in this many seconds.
REPEAT = 10
# Changes that get an event of their own. The summary counts them all.
EVENT_LIMIT = 20_000

_LIMITS = {
    "late": "the workspace was still being listed when the command changed it, so some deletions "
    "may be missing and some new files may count as changed",
    "names": f"the workspace has more than {NAME_LIMIT:,} files, and the rest are not followed",
    "watches": "inotify has no watches left for some folders, so their changes are recorded only "
    "when the run ends. See fs.inotify.max_user_watches and max_user_instances",
    "time": "the workspace was too large to finish with when the run ended, so some changes may "
    "be missing",
    "events": f"{EVENT_LIMIT:,} changes to files are recorded, and the rest are only counted",
}


class Changes:
    """Uses no CPU while nothing changes."""

    def __init__(self, workspace: Path, recorder: Recorder) -> None:
        self.limits: list[str] = []
        """How the record falls short."""
        self._prefix = f"{workspace}/"
        self._recorder = recorder
        own = {str(paths.state_dir()), str(paths.config_dir())}
        self._tree = Tree(str(workspace), own, self._changed, self._limited)
        self._steps: Iterator[None] = self._tree.work()
        self._next: asyncio.Handle | None = None
        self._outcomes: dict[str, Change] = {}
        self._recorded_at: dict[str, float] = {}
        self._events = 0

    def start(self) -> None:
        """Called just before the command starts."""
        self._work_for(HEAD_START)
        self._tree.begin()
        self._next = asyncio.get_running_loop().call_soon(self._continue)

    def close(self) -> dict[str, int]:
        """Called once the sandbox has gone. Returns how many files differ from before, by kind."""
        if self._next:
            self._next.cancel()
            self._stop_listening()
            deadline = time.monotonic() + LAST_LOOK
            self._tree.notice()
            self._tree.notice_unwatched()
            self._work_for(LAST_LOOK)
            self._steps = self._tree.work()
            if not self._work_for(deadline - time.monotonic()):
                self._limited("time")
        counts = Counter(self._outcomes.values())
        totals = {kind: counts[kind] for kind in ("created", "changed", "deleted")}
        if counts:
            message = ", ".join(f"{count} {kind}" for kind, count in totals.items())
            self._recorder.event("info", "supervisor", "fs.summary", f"files: {message}", **totals)
        return totals

    def _work_for(self, seconds: float) -> bool:
        """Whether all is done."""
        deadline = time.monotonic() + seconds
        return all(time.monotonic() < deadline for _ in self._steps)

    def _continue(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._work_for(SLICE):
            self._next = loop.call_soon(self._continue)
        elif self._tree.inotify.fd >= 0:
            loop.add_reader(self._tree.inotify.fd, self._stirred)

    def _stirred(self) -> None:
        self._stop_listening()
        self._next = asyncio.get_running_loop().call_later(WINDOW, self._look)

    def _stop_listening(self) -> None:
        if self._tree.inotify.fd >= 0:
            asyncio.get_running_loop().remove_reader(self._tree.inotify.fd)

    def _look(self) -> None:
        self._tree.notice()
        self._steps = self._tree.work()
        self._continue()

    def _changed(self, change: Change, path: str) -> None:
        path = path.removeprefix(self._prefix)
        if outcome := _outcome(self._outcomes.pop(path, None), change):
            self._outcomes[path] = outcome
        now = time.monotonic()
        if change == "changed" and now < self._recorded_at.get(path, -REPEAT) + REPEAT:
            return
        if self._events == EVENT_LIMIT:
            self._limited("events")
            return
        self._events += 1
        self._recorded_at[path] = now
        self._recorder.event("info", "supervisor", f"fs.{change}", f"{change} {path}", path=path)

    def _limited(self, limit: str) -> None:
        if (message := _LIMITS[limit]) not in self.limits:
            self.limits.append(message)
            self._recorder.event("warn", "supervisor", "diag.watch_limited", message, limit=limit)


def _outcome(so_far: Change | None, change: Change) -> Change | None:
    """How a file differs from before the run."""
    if so_far == "created":
        return None if change == "deleted" else "created"
    return "changed" if so_far and change == "created" else change
