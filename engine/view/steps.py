"""Presents what a run changed as rows: each step with its files, or the whole run's files."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..util.errors import CrenelError
from .rows import RowFilter, Rows

if TYPE_CHECKING:  # Importing these would delay the first screen.
    from ..workspace.checkpoints.changes import Step
    from ..workspace.diff.review import FileDiff, Undone
    from .step_reader import StepReader

# A step with more rows than this starts folded.
UNFOLDED = 12
# A file with more lines than this is neither counted nor shown: its diff could take gigabytes.
LINE_LIMIT = 1_000_000
# Files that may wait to be counted, which is more than a screen shows.
_WAITING = 300


@dataclass(frozen=True)
class Note:
    """Describes a change to a ref, to a folder, or within a folder that checkpoints leave out."""

    kind: Literal["git", "folder", "left out"]
    text: str


type StepEntry = FileDiff | Note


@dataclass(eq=False)
class Group:
    """Holds the entries of a step, of some changes from outside, or of the whole run."""

    key: int | str
    """Stays the same when the history is read again."""
    step: "Step | None"
    """None if it spans the whole run."""
    entries: Sequence[StepEntry]
    files: int
    undone: "Undone" = "no"
    outside: bool = False
    counts: "dict[FileDiff, tuple[int, int]]" = field(default_factory=dict[Any, Any])

    @property
    def number(self) -> int | None:
        return self.step.number if self.step else None

    @property
    def title(self) -> str:
        if self.outside:
            return "From outside the sandbox"
        if not self.step:
            return "The whole run"
        return " + ".join(call.label for call in self.step.tool_calls) or "No tool call"


class StepRow(NamedTuple):
    group: Group
    entry: StepEntry | None = None
    """None in the group's own row."""

    @property
    def file(self) -> "FileDiff | None":
        return None if isinstance(self.entry, Note) else self.entry

    @property
    def key(self) -> tuple[int | str, object]:
        return self.group.key, _key(self.entry)


class StepRows(Rows[StepRow]):
    """Lists the steps, newest first. `folds` holds the person's choices and outlives a filter."""

    def __init__(
        self, reader: "StepReader", by_file: bool, query: RowFilter, folds: dict[int | str, bool]
    ) -> None:
        self._reader, self._by_file, self._query, self._folds = reader, by_file, query, folds
        self._stamp: object = None
        self._fetched: list[tuple[Group, Sequence[StepEntry]]] = []
        self._groups = self._fetched
        self._starts = [0]
        self._uncounted: deque[tuple[Group, FileDiff]] = deque(maxlen=_WAITING)

    @property
    def listing(self) -> object:
        """Returns a token whose identity changes each time that the history is read again."""
        return self._groups

    @property
    def numbers(self) -> range:
        return range(self._starts[-1])

    def __getitem__(self, number: int) -> StepRow:
        index = bisect_right(self._starts, number) - 1
        (group, entries), below = self._groups[index], number - self._starts[index]
        return StepRow(group, entries[below - 1] if below else None)

    def is_behind(self) -> bool:
        return bool(self._uncounted) or self._stamp != self._reader.stamp()

    def fetch(self) -> None:
        if self._stamp != (stamp := self._reader.stamp()):
            self._stamp, self._fetched = stamp, []
            groups = self._reader.whole_run() if self._by_file else self._reader.steps()
            self._fetched = [*self._matching(groups)]
        while self._uncounted:
            group, file = self._uncounted.pop()
            counts = 0, 0
            with suppress(CrenelError, OSError):  # The file's diff tells what is wrong.
                counts = counts if is_too_long(file) else file.counts
            group.counts[file] = counts

    def advance(self) -> bool:
        if self._groups is not self._fetched:
            self._groups = self._fetched
            self._lay_out()
        return False

    def matches(self, row: StepRow, query: RowFilter) -> bool:
        return _matches(row, query, "" if row.entry else row.group.title)

    def bookmark(self, number: int) -> Callable[[], int]:
        if number not in self.numbers:
            return lambda: number
        row, groups = self[number], self._groups
        return lambda: number if self._groups is groups else self.number_of(*row.key) or 0

    def number_of(self, group_key: int | str, entry_key: object = None) -> int | None:
        """Returns the entry's row, or else its group's, or None if the group is not listed."""
        for (group, entries), start in zip(self._groups, self._starts, strict=False):
            if group.key == group_key:
                shown = () if entry_key is None or self.is_folded(group) else entries
                found = (at for at, each in enumerate(shown, 1) if _key(each) == entry_key)
                return start + next(found, 0)
        return None

    def number_of_step(self, step: int) -> int | None:
        keys = (group.key for group, _ in self._groups if group.number == step)
        return next(map(self.number_of, keys), None)

    def counts(self, group: Group, file: "FileDiff") -> tuple[int, int] | None:
        """Returns the lines added and removed, or None until the next `fetch` has counted them."""
        if (counts := group.counts.get(file)) is None:
            self._uncounted.append((group, file))
        return counts

    def is_folded(self, group: Group) -> bool:
        long = bool(group.step and not self._query and len(group.entries) > UNFOLDED)
        return self._folds.get(group.key, long)

    def fold(self, group: Group, folded: bool) -> None:
        self._folds[group.key] = folded
        self._lay_out()

    def _lay_out(self) -> None:
        heights = (1 if self.is_folded(group) else 1 + len(shown) for group, shown in self._groups)
        self._starts = [0, *accumulate(heights)]

    def _matching(self, groups: list[Group]) -> Iterator[tuple[Group, Sequence[StepEntry]]]:
        for group in groups:
            entries, title = group.entries, group.title if group.step else ""
            if self._query:
                entries = [e for e in entries if _matches(StepRow(group, e), self._query, title)]
            if entries or not self._query:
                yield group, entries


def is_too_long(file: "FileDiff") -> bool:
    """Returns whether either side has over `LINE_LIMIT` lines. It may read the file."""
    large = any(state and state.size > LINE_LIMIT for state in (file.old, file.new))
    return large and any(text.count(b"\n") > LINE_LIMIT for text in file.texts())


def _key(entry: StepEntry | None) -> object:
    return entry if entry is None or isinstance(entry, Note) else entry.path


def _matches(row: StepRow, query: RowFilter, title: str) -> bool:
    group, entry = row
    if entry is None:
        return query.matches(title, {})
    if isinstance(entry, Note):
        return query.matches(f"{title} {entry.kind} {entry.text}", {"undone": group.undone})
    facets = {"change": entry.verb, "by": entry.by, "undone": entry.undone}
    return query.matches(f"{title} {entry.path}", facets)
