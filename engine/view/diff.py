"""Presents the diff of a file or of a whole step as rows, and finds the changed words in each."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from ..util.errors import CrenelError
from ..workspace.diff.lines import DiffLine, edits
from .rows import RowFilter, Rows
from .steps import LINE_LIMIT, Note, StepEntry, StepRow, is_too_long

# A step's diff ends with the file that takes it past either of these. The list has the rest.
FILES_SHOWN, LINES_SHOWN = 500, 50_000

type DiffText = DiffLine | str | None
"""A line of the diff, a remark in Crenel's words, or None for the heading of an entry."""

# A line's counterpart is looked for this many lines around its own place on the other side.
_NEAR = 4
# In a longer run of changed lines, or a longer line, no word is marked. Both bound a row's cost.
_RUN_LIMIT, _LENGTH_LIMIT = 100, 1000
# Lines are counterparts if they have at least this share of their words in common.
_ALIKE = 0.3
# Comparing costs the square of the differences, so they are first estimated: as the runs of this
# many tokens that only one line has. With more than the limit, no word is marked.
_PHRASE, _DIFFERENCE_LIMIT = 5, 100

_TOKEN = re.compile(r"\w+|\s+|.")
_WORD = re.compile(rb"[\w\x80-\xff]+")


class DiffRow(NamedTuple):
    number: int
    entry: StepEntry | None
    line: DiffText


@dataclass
class Diff:
    """Holds the lines for one row of the list of steps, and where its files and hunks start."""

    subject: StepRow | None = None
    lines: list[DiffText] = field(default_factory=list[DiffText])
    entries: list[StepEntry | None] = field(default_factory=list[StepEntry | None])
    starts: list[int] = field(default_factory=list[int])
    """Where the lines of each entry start."""
    hunks: list[int] = field(default_factory=list[int])
    """Where each hunk starts. An entry's first starts at its heading."""
    digits: int = 1
    """How many digits the highest line number has."""

    def add(self, entry: StepEntry | None, lines: Sequence[DiffText]) -> None:
        start = len(self.lines)
        self.entries.append(entry)
        self.starts.append(start)
        self.lines += lines
        hunks, highest = list[int](), 0
        for number, line in enumerate(lines, start):
            if line and not isinstance(line, str):
                highest = max(highest, line.old_number or 0, line.new_number or 0)
                if line.kind == "hunk":
                    hunks.append(number)
        self.hunks += [start, *hunks[1:]]
        self.digits = max(self.digits, len(str(highest)))


class DiffRows(Rows[DiffRow]):
    """Shows one diff until that of the `wanted` row has been read."""

    search_step = 1000

    def __init__(self, wanted: StepRow | None, query: RowFilter) -> None:
        self.wanted = wanted
        self.diff = self._fetched = Diff()
        self._query = query

    @property
    def numbers(self) -> range:
        return range(len(self.diff.lines))

    def __getitem__(self, number: int) -> DiffRow:
        entry = self.diff.entries[bisect_right(self.diff.starts, number) - 1]
        return DiffRow(number, entry, self.diff.lines[number])

    def is_behind(self) -> bool:
        return self._fetched.subject != self.wanted

    def fetch(self) -> None:
        diff = Diff(row := self.wanted)
        entries = () if not row else [row.entry] if row.entry else row.group.entries
        for done, entry in enumerate(entries):
            if self.wanted != row:
                return
            if done >= FILES_SHOWN or len(diff.lines) > LINES_SHOWN:
                diff.add(None, [f"{len(entries) - done:,} more: choose one in the list"])
                break
            lines = _lines(entry)
            if self._query:
                lines = [line for line in lines if _matches(line, self._query)]
            if lines or not self._query:
                spaced = done + 1 < len(entries) and not isinstance(entry, Note)
                diff.add(entry, [None, *lines, *[""] * spaced])
        self._fetched = diff

    def advance(self) -> bool:
        if not self.is_behind():
            self.diff = self._fetched
        return False

    def clear(self) -> None:
        self.diff = self._fetched = Diff()

    def matches(self, row: DiffRow, query: RowFilter) -> bool:
        if row.line is None and row.entry and not isinstance(row.entry, Note):
            return query.matches(row.entry.path, {})
        return _matches(row.line, query)

    def bookmark(self, number: int) -> Callable[[], int]:
        """Keeps the place if the same row was read again, as after an undo; else resets it."""
        before = self._key()
        return lambda: number if self._key() == before else 0

    def close(self) -> None:
        self.wanted = None

    def next_hunk(self, number: int, direction: int) -> int | None:
        hunks = self.diff.hunks
        index = bisect_right(hunks, number) if direction > 0 else bisect_left(hunks, number) - 1
        return hunks[index] if 0 <= index < len(hunks) else None

    def under(self, number: int) -> list[DiffText]:
        """Returns a line with all that it heads: an entry's lines, or a hunk's."""
        line, lines = self.diff.lines[number], self.diff.lines
        if line is not None and (isinstance(line, str) or line.kind != "hunk"):
            return [line]
        ends = self.diff.hunks if line else self.diff.starts
        index = bisect_right(ends, number)
        return lines[number : ends[index] if index < len(ends) else len(lines)]

    def _key(self) -> object:
        return self.diff.subject and self.diff.subject.key


def _lines(entry: StepEntry) -> Sequence[DiffText]:
    if isinstance(entry, Note):
        return ()
    try:
        if is_too_long(entry):
            return [f"Over {LINE_LIMIT:,} lines. `crenel diff` prints them"]
        return entry.lines()
    except (CrenelError, OSError) as error:
        return [str(error)]


def _matches(line: DiffText, query: RowFilter) -> bool:
    if line is None or isinstance(line, str):
        return False
    return query.matches(line.data.decode(errors="replace"), {"line": line.kind})


def changed_words(lines: Sequence[DiffText], number: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each changed stretch in the `text` of line `number`."""
    line = lines[number]
    if not (isinstance(line, DiffLine) and (other := _counterpart(lines, number, line))):
        return
    own, theirs = _TOKEN.findall(line.text), _TOKEN.findall(other.text)
    if len(_phrases(own) ^ _phrases(theirs)) > _DIFFERENCE_LIMIT:
        return
    offsets = [0, *accumulate(map(len, own))]
    for edit in edits(own, theirs):
        if edit.start < edit.end:
            yield offsets[edit.start], offsets[edit.end]


def _phrases(tokens: list[str]) -> set[tuple[str, ...]]:
    return {tuple(tokens[start : start + _PHRASE]) for start in range(len(tokens))}


def _counterpart(lines: Sequence[DiffText], number: int, line: DiffLine) -> DiffLine | None:
    if line.kind not in ("added", "removed") or len(line.data) > _LENGTH_LIMIT:
        return None
    before, after = _run(lines, number - 1, -1), _run(lines, number + 1, 1)
    if len(before) + len(after) >= _RUN_LIMIT:
        return None
    place = sum(each.kind == line.kind for each in before)
    others = [each for each in (*before[::-1], *after) if each.kind not in (line.kind, "note")]
    near = sorted(enumerate(others), key=lambda each: abs(each[0] - place))[: 2 * _NEAR + 1]
    words = set(_WORD.findall(line.data))

    def similarity(other: DiffLine) -> float:
        theirs = set(_WORD.findall(other.data)) if len(other.data) <= _LENGTH_LIMIT else {b""}
        return len(words & theirs) / max(len(words | theirs), 1)

    best = max((other for _, other in near), key=similarity, default=None)
    return best if best and similarity(best) >= _ALIKE else None


def _run(lines: Sequence[DiffText], number: int, direction: int) -> list[DiffLine]:
    """Returns the lines from here on in one direction, up to the first that has not changed."""
    run: list[DiffLine] = []
    while len(run) < _RUN_LIMIT and 0 <= number < len(lines):
        if not isinstance(line := lines[number], DiffLine) or line.kind in ("context", "hunk"):
            break
        run.append(line)
        number += direction
    return run
