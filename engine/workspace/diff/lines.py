"""Compares two texts by line, in a time that grows with their size and not with its square.

Myers's algorithm gives the shortest answer where few lines differ. Otherwise the lines that occur
once in each text divide the job, as in patience diff. The answer is always right, and is longer
than need be only where the search has been cut short.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# Git takes a file for binary if it has a NUL this near its start.
_BINARY_PROBE = 8000
# How many added and removed lines one search may find. Its cost is the square of this.
_DEPTH = 200
# Comparisons allowed for one pair of texts: so many, and so many more for each line.
_BUDGET, _BUDGET_PER_LINE = 300_000, 4

type _Pair = tuple[int, int]


class Edit(NamedTuple):
    """Says that `old[start:end]` became `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:_BINARY_PROBE]


def split(data: bytes) -> list[bytes]:
    """Returns the lines with their endings. As in git, only a line feed ends one."""
    return io.BytesIO(data).readlines()


def count_changes(old: bytes, new: bytes) -> tuple[int, int]:
    """Returns how many lines were added and removed, or (0, 0) if either side is binary."""
    if is_binary(old) or is_binary(new):
        return 0, 0
    if not old or not new:
        return _count(new), _count(old)
    found = edits(split(old), split(new))
    return sum(e.new_end - e.new_start for e in found), sum(e.end - e.start for e in found)


def _count(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


def edits(old: list[bytes], new: list[bytes]) -> list[Edit]:
    """Returns the edits that turn `old` into `new`, in order. No two of them touch."""
    start, end, new_end = 0, len(old), len(new)
    while start < end and start < new_end and old[start] == new[start]:
        start += 1
    while start < end and start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    # A line that only one side has cannot match, and would use up the search's depth.
    shared = set(old[start:end]).intersection(new[start:new_end])
    left = [i for i in range(start, end) if old[i] in shared]
    right = [j for j in range(start, new_end) if new[j] in shared]
    matcher = _Matcher([old[i] for i in left], [new[j] for j in right])
    found: list[Edit] = []
    at = new_at = start
    for x, y in matcher.pairs():
        i, j = left[x], right[y]
        if i > at or j > new_at:
            found.append(Edit(at, i, new_at, j))
        at, new_at = i + 1, j + 1
    if end > at or new_end > new_at:
        found.append(Edit(at, end, new_at, new_end))
    return found


class _Matcher:
    """Finds the lines that two texts share, within a budget of comparisons."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        self._old, self._new = old, new
        self._budget = _BUDGET + _BUDGET_PER_LINE * (len(old) + len(new))

    def pairs(self) -> Iterator[_Pair]:
        """Yields the positions of equal lines, rising on both sides."""
        end = len(self._old), len(self._new)
        pairs, reached = self._search((0, 0), end)
        if reached == end:
            yield from pairs
            return
        at = 0, 0
        for anchor in (*self._anchors(), end):
            while at[0] < anchor[0] and at[1] < anchor[1] and self._budget > 0:
                pairs, at = self._search(at, anchor)
                yield from pairs
            if anchor != end:
                yield anchor
            at = anchor[0] + 1, anchor[1] + 1

    def _anchors(self) -> list[_Pair]:
        """Returns the longest rising series of the lines that occur once on each side."""
        in_old, in_new = Counter(self._old), Counter(self._new)
        places = {line: y for y, line in enumerate(self._new) if in_old[line] == in_new[line] == 1}
        ends: list[int] = []
        ranked: list[tuple[int, int, int]] = []
        for x, line in enumerate(self._old):
            if (y := places.get(line)) is not None:
                rank = bisect_left(ends, y)
                ends[rank : rank + 1] = [y]
                ranked.append((rank, x, y))
        series: list[_Pair] = []
        for rank, x, y in reversed(ranked):
            if rank == len(ends) - len(series) - 1:
                series.append((x, y))
        return series[::-1]

    def _search(self, start: _Pair, end: _Pair) -> tuple[list[_Pair], _Pair]:
        """Returns the matches on the way towards `end`, and how far it got within its depth."""
        old, new, (x_end, y_end) = self._old, self._new, end
        # For each depth and diagonal (x - y): where its run of matches ends and starts, and the
        # diagonal that it came from.
        rounds: list[dict[int, tuple[int, int, int]]] = []
        starts = {start[0] - start[1]: (start[0], 0)}
        while True:
            rounds.append(reached := {})
            for diagonal, (first, origin) in starts.items():
                x, y = first, first - diagonal
                while x < x_end and y < y_end and old[x] == new[y]:
                    x, y = x + 1, y + 1
                reached[diagonal] = x, first, origin
                self._budget -= 1 + x - first
                if x == x_end and y == y_end:
                    return _trace(rounds, diagonal), end
                if self._budget <= 0:
                    break
            if len(rounds) > _DEPTH or self._budget <= 0:
                best = max(reached, key=lambda diagonal: 2 * reached[diagonal][0] - diagonal)
                return _trace(rounds, best), (reached[best][0], reached[best][0] - best)
            starts = {k + 1: (x + 1, k) for k, (x, _, _) in reached.items() if x < x_end}
            for k, (x, _, _) in reached.items():
                if x - k < y_end and (k - 1 not in starts or x >= starts[k - 1][0]):
                    starts[k - 1] = x, k


def _trace(rounds: list[dict[int, tuple[int, int, int]]], diagonal: int) -> list[_Pair]:
    pairs: list[_Pair] = []
    for reached in reversed(rounds):
        last, first, origin = reached[diagonal]
        pairs += ((x, x - diagonal) for x in reversed(range(first, last)))
        diagonal = origin
    return pairs[::-1]
