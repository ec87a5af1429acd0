"""Reads a run's JSONL files in flat memory, as blocks of whole lines.

A last line without its line end is still being written, or was torn by a crash. It is not read.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from typing import BinaryIO

from ..util.errors import CrenelError
from .query import EVERYTHING, Query
from .runs import Run, is_alive

# Large enough to make the cost of a call vanish, small enough to stay in the processor's cache.
BLOCK_SIZE = 256 * 1024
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
    with _open(run, name) as file:
        end = os.fstat(file.fileno()).st_size
        start = _offset_of_time(file, query.since, end) if query.since else 0
        if last is not None:
            start = _offset_of_last(file, query, last, start, end)
        file.seek(start)
        yield from filter(None, map(query.select, _forward(file, end)))
        if follow:
            for _ in _changes(run):
                end = os.fstat(file.fileno()).st_size
                yield from filter(None, map(query.select, _forward(file, end)))


def _open(run: Run, name: str) -> BinaryIO:
    try:
        return (run.folder / name).open("rb")
    except FileNotFoundError:
        message = f"run {run.short_id} has lost its {name}. See `crenel audit {run.short_id}`"
        raise CrenelError(message) from None


def _forward(file: BinaryIO, end: int) -> Iterator[bytes]:
    """Yields blocks from the file's position, left after the last whole line before `end`."""
    while block := file.read(max(0, min(BLOCK_SIZE, end - file.tell()))):
        if not block.endswith(b"\n"):
            block += file.readline(end - file.tell())
        whole = block.rfind(b"\n") + 1
        if whole < len(block):
            file.seek(whole - len(block), os.SEEK_CUR)
            end = 0
        yield block[:whole]


def _backward(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yields offsets and blocks from `end` down to `start`, which is the start of a line."""
    size = BLOCK_SIZE
    while end > start:
        at = file.seek(max(start, end - size))
        block = file.read(end - at)
        first = 0 if at == start else block.find(b"\n", 0, -1) + 1
        if first or at == start:
            yield at + first, block[first : block.rfind(b"\n") + 1]
            end, size = at + first, BLOCK_SIZE
        else:
            size *= 2


def _offset_of_last(file: BinaryIO, query: Query, count: int, start: int, end: int) -> int:
    """Returns where the last `count` matching lines begin."""
    for at, block in _backward(file, start, end):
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


def _offset_of_time(file: BinaryIO, since: str, end: int) -> int:
    """Finds where the lines from `since` on begin. Each line opens with its time, in order."""

    def line_after(offset: int) -> int:
        file.seek(offset)
        return offset + len(file.readline())

    def is_last_early(offset: int) -> bool:
        return not _is_early(file, line_after(offset), since)

    if not _is_early(file, 0, since):
        return 0
    return line_after(bisect_left(range(end), True, key=is_last_early))


def _is_early(file: BinaryIO, offset: int, since: str) -> bool:
    file.seek(offset)
    line = file.readline()
    return line.endswith(b"\n") and line.partition(b'":"')[2] < since.encode()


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
