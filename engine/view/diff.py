"""Presents the diff of a file or of a whole step as rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ..util.errors import CrenelError
from .lazy_rows import Rows
from .row_filter import RowFilter
from .steps import LINE_LIMIT, Note, StepEntry, StepRow, is_too_long

if TYPE_CHECKING:  # Importing it would delay the first screen.
    from ..workspace.diff.lines import DiffLine

# A step's diff ends with the file that takes it past either of these. The list has the rest.
FILES_SHOWN, LINES_SHOWN = 500, 50_000

type DiffText = DiffLine | str | None
"""A line of the diff, a remark in Crenel's words, or None for the heading of an entry."""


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
