"""Infers who changed a file: the command, someone outside, or it is not known.

The kernel does not tell an unprivileged watcher who wrote. But a sandbox that did not run at the
time changed nothing, and one that wrote no bytes gave no file new content.
"""

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ...guest.counters import DIRTIED, IDLE, RAN_ALONE, WROTE
from ...guest.protocol import Period
from ..checkpoints.changes import LAG, Author, Window

# That a sandbox ran tells nothing if it also ran in each of this many seconds before.
STEADY = 3
# A change that needs no write is in doubt if someone outside wrote this close to it, in seconds.
_NEARBY = 0.25


class Activity:
    """Holds the times at which one sandbox worked, and how hard."""

    def __init__(self, periods: Iterable[Period] | None) -> None:
        """Takes the periods, or None for a sandbox whose supervisor cannot be asked."""
        self.is_known = periods is not None
        self._periods = sorted(periods or ())
        self._ends = [*accumulate((period[1] for period in self._periods), max)]

    def level(self, window: Window) -> int:
        """Returns the highest level that the sandbox may have reached within a window."""
        if not self.is_known:
            return DIRTIED
        level = IDLE
        for at in range(bisect_left(self._ends, window[0] - LAG), len(self._periods)):
            start, end, each = self._periods[at]
            if start > window[1] + LAG or level == DIRTIED:
                break
            if end >= window[0] - LAG:
                level = max(level, each)
        return level

    def is_steady(self, moment: float) -> bool:
        """Says whether it had been working anyway, as one that polls or computes has."""
        return all(self.level((moment - ago - 1, moment - ago)) for ago in range(STEADY))


class Evidence(NamedTuple):
    """Holds what is known of when and how one change was made."""

    last: Window
    first: Window | None = None
    """When it began, if that was well before."""
    has_new_bytes: Callable[[], bool] = lambda: False
    """Says whether it took a write, as a rename or a truncation does not. It may read files."""
    maybe_dirty: bool = False
    """Whether it was in place, in a file whose pages may have stayed dirty from before."""

    @property
    def span(self) -> Window:
        return (self.first or self.last)[0], self.last[1]


class FileSystem(NamedTuple):
    """Says how far the counters can be relied on for the workspace's file system."""

    counts_pages: bool = False
    """Whether a write to a file shows as dirtied pages, unlike one to a terminal or a pipe."""
    may_clone: bool = True
    """Whether a file can be copied with no write, as by a reflink."""
    is_local: bool = False
    """Whether its files' times are known to come from this machine's clock."""

    @property
    def write(self) -> int:
        """Returns the level that a sandbox reaches by writing to a file with no dirty page."""
        return DIRTIED if self.counts_pages else WROTE

    @classmethod
    def of(cls, folder: Path) -> "FileSystem":
        kinds: dict[str, str] = {}
        with suppress(OSError):
            mounts = Path("/proc/self/mounts").read_bytes() if sys.platform == "linux" else b""
            lines = (line.decode(errors="replace").split() for line in mounts.splitlines())
            kinds = {line[1].replace("\\040", " "): line[2] for line in lines}
        kind = next(filter(None, (kinds.get(str(at)) for at in (folder, *folder.parents))), None)
        counts_pages = kind in ("ext4", "xfs", "btrfs")
        is_local = counts_pages or kind in ("tmpfs", "zfs", "f2fs", "overlay")
        return cls(counts_pages, kind not in ("ext4", "tmpfs"), is_local)


def attribute(
    changes: Sequence[Evidence],
    own: Activity,
    others: Callable[[], list[Activity]],
    file_system: FileSystem,
    *,
    expected: bool,
    in_tool_call: bool = False,
) -> list[Author]:
    """Returns the author of each change.

    `others` gives the other runs in the folder. `expected` is false for an agent that had no tool
    call open, which has no known reason to change a file.
    """

    def could_have(activity: Activity, each: Evidence, window: Window) -> bool:
        level = activity.level(window)
        maybe_dirty = each.maybe_dirty or activity.level(each.span) == DIRTIED
        needed = WROTE if maybe_dirty else file_system.write
        return level >= needed or (level > IDLE and not each.has_new_bytes())

    def author(each: Evidence) -> Author:
        if not could_have(own, each, each.last):
            came_earlier = each.first and each.first[1] < each.last[1]
            began_it = came_earlier and own.level(each.span) >= file_system.write
            return "unknown" if began_it else "outside"
        if not expected and own.level(each.span) == RAN_ALONE:  # It waits at its prompt.
            return "outside"
        if not (expected and own.is_known) or (each.first and own.level(each.first) == IDLE):
            return "unknown"
        rivals = (could_have(other, each, each.last) for other in others())
        return "unknown" if any(rivals) else "command"

    authors: list[Author] = [*map(author, changes)]
    outsider = Activity(
        (each.last[0] - _NEARBY, each.last[1] + _NEARBY, WROTE)
        for each, by in zip(changes, authors, strict=True)
        if by == "outside"
    )

    def is_in_doubt(each: Evidence) -> bool:
        """Says whether the sandbox merely ran, where that is a poor sign."""
        if own.level(each.span) >= file_system.write:
            return False
        is_routine = not in_tool_call and own.is_steady(each.last[0])
        return bool(is_routine or outsider.level(each.last)) and not each.has_new_bytes()

    return [
        "unknown" if by == "command" and is_in_doubt(it) else by
        for it, by in zip(changes, authors, strict=True)
    ]
