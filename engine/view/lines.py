"""Gives a run's console lines, events and requests as rows, from one file or merged by time.

Lines are numbered from the tail backwards, and only their offsets are kept, eight bytes a line.
The tail is ready after one `advance`, however long the files are.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson

from ..record.events import CommandLaunched
from ..record.folding import Folding
from ..record.line_file import BLOCK_SIZE, LineFile, written_at
from ..record.schema import DAMAGE, EVENTS, LOGS, NETWORK
from ..util.clock import epoch, timestamp
from .line_filter import matching, printed_object
from .rows import RowFilter, Rows

# A reference to a line holds its file's number above this many bits of offset.
_OFFSET_BITS = 56

type _Place = tuple[bytes, int]
"""Orders lines by their times, and then by their files."""


@dataclass(frozen=True)
class Line:
    """Holds one stored console line, event or request."""

    file: str
    raw: bytes

    @cached_property
    def value(self) -> dict[str, Any]:
        """The parsed line. It, or its use, raises one of `DAMAGE` if Crenel did not write it so."""
        return orjson.loads(self.raw)

    def printed_object(self) -> dict[str, Any] | None:
        """Returns the JSON object that the program printed as this console line, if it did."""
        return printed_object(self.value["line"])

    def matches(self, query: RowFilter) -> bool:
        return query.may_match(self.raw) and bool(matching(self.file, self.raw, 1, query))

    def is_folded(self, folding: Folding) -> bool:
        """Returns whether it tells of a command or a request that is an agent's housekeeping."""
        with suppress(*DAMAGE):
            if self.file == NETWORK:
                return folding.hides(self.value["span_id"])
            if self.file == EVENTS and self.value["event"] == CommandLaunched.NAME:
                return folding.hides(self.value["data"]["span_id"])
        return False


def sort_time(file: str, raw: bytes) -> bytes:
    """Returns the timestamp that orders a file: a line's first field, or a request's end."""
    if file != NETWORK:
        return written_at(raw)
    try:
        entry = orjson.loads(raw)
        return timestamp(epoch(entry["timestamp"]) + entry["duration_ms"] / 1000).encode()
    except (*DAMAGE, OverflowError, OSError):
        return b""


class _LineQueue:
    """The matching lines of one file in one direction, a block at a time."""

    def __init__(
        self,
        file: str,
        number: int,
        source: LineFile,
        query: RowFilter,
        back: bool,
        folding: Folding | None,
    ) -> None:
        self._folding = None if file == LOGS else folding
        self._file, self._base, self._query, self._back = file, number << _OFFSET_BITS, query, back
        self._read: Callable[[], tuple[int, bytes]] = source.older if back else source.newer
        self._block, self._start = b"", 0
        """The block last read, and the reference to its first line."""
        self._references: list[int] = []
        self._has_matches = False

    def __bool__(self) -> bool:
        return bool(self._references)

    def fill(self) -> None:
        """Reads the next block. The queue stays empty only if there is none."""
        offset, data = self._read()
        self._block, self._start = data, self._base + offset
        if data and self._query.may_match(data):
            found = list(accumulate(map(len, BytesIO(data)), initial=self._start))
            del found[-1]
            if len(kept := matching(self._file, data, len(found), self._query)) < len(found):
                found = [found[i] for i in kept]
            if (folding := self._folding) and folding.summary():
                found = [i for i in found if not Line(self._file, self._line(i)).is_folded(folding)]
            if self._back:
                found.reverse()
            self._references = found
        self._has_matches = bool(self._references)
        if data and not self._has_matches:
            # The block's far end waits in a match's place, so other files' rows up to its time
            # need not wait until this file has a match.
            self._references = [self._start + (0 if self._back else data.rfind(b"\n", 0, -1) + 1)]

    def head(self) -> _Place:
        return self._place(self._references[0])

    def take(self, limit: _Place | None) -> list[int]:
        """Pops one line, and all before `limit` in this direction. Returns their references."""

        def past(reference: int) -> bool:
            if limit is None:
                return False
            return self._place(reference) < limit if self._back else self._place(reference) > limit

        count = bisect_left(self._references, True, 1, key=past)
        taken = self._references[:count]
        del self._references[:count]
        return taken if self._has_matches else []

    def _place(self, reference: int) -> _Place:
        return sort_time(self._file, self._line(reference)), self._base

    def _line(self, reference: int) -> bytes:
        start = reference - self._start
        return self._block[start : self._block.index(b"\n", start)]


def _merge(queues: Sequence[_LineQueue], into: "array[int]", back: bool) -> bool:
    """Moves lines in order until a queue runs dry. Returns whether there may be more."""
    for queue in queues:
        if not queue:
            queue.fill()
    heads = {queue: queue.head() for queue in queues if queue}
    while heads:
        first, *others = sorted(heads, key=heads.__getitem__, reverse=back)
        into.fromlist(first.take(heads[others[0]] if others else None))
        if not first:
            return True
        heads[first] = first.head()
    return False


class LineIndex(Rows[Line]):
    constant = True

    def __init__(self, folder: Path, queries: Mapping[str, RowFilter], fold: bool = False) -> None:
        """Opens each file that `queries` names, with the filter for its lines. With `fold`, an
        agent's housekeeping is left out."""
        self.folding = Folding(folder) if fold else None
        self._has_folded = self.is_stale = False
        """Whether a span has been folded or unfolded since its lines were numbered."""
        with ExitStack() as opened:
            self._files = [
                (file, opened.enter_context(closing(LineFile(folder / file, from_end=True))))
                for file in queries
            ]
            self._opened = opened.pop_all()
        self._backward, self._forward = (
            [
                _LineQueue(file, i, source, queries[file], back, self.folding)
                for i, (file, source) in enumerate(self._files)
            ]
            for back in (True, False)
        )
        self._older, self._newer = array("q"), array("q")

    @property
    def numbers(self) -> range:
        return range(-len(self._older), len(self._newer))

    def __getitem__(self, number: int) -> Line:
        index, offset = divmod(self._reference(number), 1 << _OFFSET_BITS)
        file, source = self._files[index]
        return Line(file, source.lines(offset, offset))

    def advance(self) -> bool:
        if self.folding:
            if self.folding.advance():
                return True
            # Once it has a first verdict, a chore can only be unfolded.
            changed, is_first = self.folding.take_changed(), not self._has_folded
            self._has_folded |= bool(changed)
            if changed and self.numbers:
                self.is_stale |= is_first or not all(map(self.folding.hides, changed))
        return _merge(self._forward, self._newer, False) | _merge(self._backward, self._older, True)

    def matches(self, row: Line, query: RowFilter) -> bool:
        return row.matches(query)

    def first_match(self, numbers: range, query: RowFilter) -> int | None:
        """Finds the first match, ruling out rows that lie close together with one read."""
        references = sorted(map(self._reference, numbers))
        for index, (_, source) in enumerate(self._files):
            base = index << _OFFSET_BITS
            low, high = (bisect_left(references, base + end) for end in (0, 1 << _OFFSET_BITS))
            if low < high:
                first, last = references[low] - base, references[high - 1] - base
                if last - first > BLOCK_SIZE or query.may_match(source.lines(first, last)):
                    return super().first_match(numbers, query)
        return None

    def first_from(self, stamp: str) -> int:
        """Returns the number of the first row written at or after this time."""

        def time_of(number: int) -> bytes:
            line = self[number]
            return sort_time(line.file, line.raw)

        return self.numbers.start + bisect_left(self.numbers, stamp.encode(), key=time_of)

    def close(self) -> None:
        self._opened.close()
        if self.folding:
            self.folding.close()

    def _reference(self, number: int) -> int:
        return self._newer[number] if number >= 0 else self._older[~number]
