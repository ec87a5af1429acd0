"""Reads, filters and follows one of a run's JSONL files in flat memory, for the commands."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing

from ..util.errors import CrenelError
from .line_file import LineFile, written_at
from .query import EVERYTHING, Query
from .runs import Run, is_alive

# A crash changes no file, so a follower also looks this often.
POLL_MS = 250
# How long a follower lets a burst of writes gather.
GATHER_MS = 20


def read(
    run: Run, name: str, query: Query = EVERYTHING, last: int | None = None, follow: bool = False
) -> Iterator[bytes]:
    """Yields non-empty blocks of the matching lines of file `name`, or of the `last` so many.

    With `follow`, new lines keep coming until the run has ended or crashed.
    """
    with closing(_open(run, name)) as file:
        end = file.size()
        start = _offset_of_time(file, query.since.encode(), end) if query.since else 0
        file.high = start if last is None else _offset_of_last(file, query, last, start, end)
        yield from _matching(file, query, end)
        for _ in _changes(run) if follow else ():
            yield from _matching(file, query, file.size())


def _open(run: Run, name: str) -> LineFile:
    try:
        return LineFile(run.folder / name)
    except FileNotFoundError:
        message = f"run {run.short_id} has lost its {name}. See `crenel audit {run.short_id}`"
        raise CrenelError(message) from None


def _matching(file: LineFile, query: Query, end: int) -> Iterator[bytes]:
    while block := file.newer(end)[1]:
        if selected := query.select(block):
            yield selected


def _offset_of_last(file: LineFile, query: Query, count: int, start: int, end: int) -> int:
    """Returns where the last `count` matching lines between `start` and `end` begin."""
    file.low = end
    while file.low > start:
        at, block = file.older(start)
        matches = query.select(block).count(b"\n")
        if matches >= count:
            at += len(block)
            for line in reversed(block.split(b"\n")[:-1]):
                if not count:
                    break
                at -= len(line) + 1
                count -= bool(query.select(line + b"\n"))
            return at
        count -= matches
    return start


def _offset_of_time(file: LineFile, since: bytes, end: int) -> int:
    """Returns where the lines from `since` on begin, by bisection: they are in order of time."""

    def line_from(offset: int) -> int:
        return offset and offset - 1 + len(file.lines(offset - 1, offset - 1))

    def is_late(offset: int) -> bool:
        line = file.lines(start := line_from(offset), start)
        return not line.endswith(b"\n") or written_at(line) >= since

    return line_from(bisect_left(range(end), True, key=is_late))


def _changes(run: Run) -> Iterator[None]:
    """Yields whenever the run may have written more, and once after it has ended."""
    if is_alive(run.folder):
        from watchfiles import watch

        for _ in watch(
            run.folder,
            watch_filter=None,
            debounce=POLL_MS,
            step=GATHER_MS,
            rust_timeout=POLL_MS,
            yield_on_timeout=True,
        ):
            if not is_alive(run.folder):
                break
            yield
    yield
