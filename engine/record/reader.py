"""Reads, filters and follows one of a run's JSONL files in flat memory, for the commands.

A filter searches the bytes before it parses any JSON.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import orjson
from ahocorasick_rs import BytesAhoCorasick

from ..model.zones import zone_of
from ..util.errors import CrenelError
from .line_file import LineFile, written_at
from .runs import Run, is_alive
from .schema import DAMAGE, LEVELS, Event, Level, LogLine, Stream

# A crash changes no file, so a follower also looks this often.
POLL_MS = 250
# How long a follower lets a burst of writes gather.
GATHER_MS = 20


class Query:
    """Selects the lines that hold every needle and whose parsed entry `accept` takes.

    `since` is a timestamp before which the reader does not start.
    """

    def __init__(
        self, *needles: bytes, accept: Callable[[Any], bool] | None = None, since: str | None = None
    ) -> None:
        self.since = since
        self._needles = needles
        self._searches = [BytesAhoCorasick([needle]) for needle in needles]
        self._accept = accept

    def within(self, run: Run, zone: str | None) -> "Query":
        """Returns the query narrowed to one zone, if one is named. The run must have it."""
        run.check_zone(zone)
        if zone is None or not run.zones:
            return self

        def accept(entry: Any) -> bool:
            # A header or a tool's input can hold the needle too.
            return zone_of(entry) == zone and (not self._accept or self._accept(entry))

        return Query(*self._needles, _member("zone", zone), accept=accept, since=self.since)

    def select(self, block: bytes) -> bytes:
        """Returns the matching lines among these whole lines."""
        for search in self._searches:
            block = _lines_with(search, block)
        if not (self._accept and block):
            return block
        return b"".join([line + b"\n" for line in block.split(b"\n")[:-1] if self._accepts(line)])

    def _accepts(self, line: bytes) -> bool:
        try:
            return not self._accept or self._accept(orjson.loads(line))
        except DAMAGE:
            return False


EVERYTHING = Query()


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


def lines_of(run: Run, name: str, query: Query) -> Iterator[bytes]:
    """Yields each matching line of file `name`, and none if the run lacks that file."""
    if (run.folder / name).exists():
        for block in read(run, name, query):
            yield from block.split(b"\n")[:-1]


def log_query(stream: Stream | None, text: str | None, since: str | None) -> Query:
    """Builds a query for a stream's console lines that hold `text`, literally and by case."""
    needles = [_member("stream", stream)] if stream else []
    if not text:
        return Query(*needles, since=since)
    # The record holds U+FFFD where the output was not UTF-8.
    wanted = text.encode(errors="surrogateescape").decode(errors="replace")

    def accept(entry: LogLine) -> bool:
        return wanted in entry["line"]

    return Query(orjson.dumps(wanted)[1:-1], *needles, accept=accept, since=since)


def event_query(
    category: str | None, source: str | None, level: Level | None, since: str | None
) -> Query:
    """Builds a query for events of one category and source, at `level` or above."""
    wanted = {name: value for name, value in (("category", category), ("source", source)) if value}
    levels = LEVELS[LEVELS.index(level or "trace") :]

    def accept(event: Event) -> bool:
        return event["level"] in levels and wanted.items() <= event.items()

    needles = [_member(name, value) for name, value in wanted.items()]
    return Query(*needles, accept=accept if wanted or level else None, since=since)


def _member(name: str, value: str) -> bytes:
    return orjson.dumps({name: value})[1:-1]


def _lines_with(search: BytesAhoCorasick, block: bytes) -> bytes:
    lines: list[bytes] = []
    end = 0
    for _, at, _ in search.find_matches_as_indexes(block):
        if at >= end:
            end = block.index(b"\n", at) + 1
            lines.append(block[block.rfind(b"\n", 0, at) + 1 : end])
    return b"".join(lines)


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
