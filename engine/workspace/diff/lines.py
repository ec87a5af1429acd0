"""Compares two texts by line, and lays the edits out as the hunks of a unified diff.

rapidfuzz finds the shortest answer, in a time that grows with the square of the size. So long texts
are compared a window at a time, between lines that occur once in each, as in patience diff. The
answer is always right, and only for those texts may it be longer than need be.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...util.text import escape_controls

# Git takes a file for binary if it has a NUL this near its start.
_BINARY_PROBE = 8000
# Lines of each text in one search. Its cost is the square of this.
_WINDOW = 4000
# With no more added and removed lines than this, the windows stay in step without anchors.
_FEW = 200

# As in git, a hunk's heading quotes this much of the last line before it that starts with a word.
_HEADING_LIMIT = 80
_SIGNS = {"context": b" ", "added": b"+", "removed": b"-"}

type _Kind = Literal["hunk", "context", "added", "removed", "note"]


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


def edits[T](old: list[T], new: list[T]) -> list[Edit]:
    """Returns the edits that turn `old` into `new`, in order. No two of them touch."""
    start, end, new_end = 0, len(old), len(new)
    while start < end and start < new_end and old[start] == new[start]:
        start += 1
    while start < end and start < new_end and old[end - 1] == new[new_end - 1]:
        end, new_end = end - 1, new_end - 1
    # A line that only one side has cannot match, and would take up room in a window.
    shared = set(old[start:end]).intersection(new[start:new_end])
    ids = {line: number for number, line in enumerate(shared)}
    left = [i for i in range(start, end) if old[i] in shared]
    right = [j for j in range(start, new_end) if new[j] in shared]
    found: list[Edit] = []
    at = new_at = start
    for x, y in _matches([ids[old[i]] for i in left], [ids[new[j]] for j in right]):
        i, j = left[x], right[y]
        if i > at or j > new_at:
            found.append(Edit(at, i, new_at, j))
        at, new_at = i + 1, j + 1
    if end > at or new_end > new_at:
        found.append(Edit(at, end, new_at, new_end))
    return found


def _matches(old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
    """Yields the positions of equal lines, rising on both sides."""
    if old == new:  # So most edits do without the import, which takes 15 ms.
        yield from enumerate(range(len(new)))
        return
    from rapidfuzz.distance import Indel

    is_long = max(len(old), len(new)) > _WINDOW
    needs_anchors = is_long and Indel.distance(old, new, score_cutoff=_FEW) > _FEW
    x = y = 0
    for x_end, y_end in (*(_anchors(old, new) if needs_anchors else ()), (len(old), len(new))):
        while x < x_end and y < y_end:
            is_last = max(x_end - x, y_end - y) <= _WINDOW
            window = old[x : min(x + _WINDOW, x_end)], new[y : min(y + _WINDOW, y_end)]
            i_end = j_end = 0
            for tag, i, i_end, j, j_end in Indel.opcodes(*window).as_list():
                if tag == "equal":
                    yield from enumerate(range(y + j, y + j_end), x + i)
                if not is_last and i_end + j_end >= _WINDOW:
                    break  # The cut may have spoilt the second half, so the next window has it.
            x, y = x + i_end, y + j_end
        if x_end < len(old):
            yield x_end, y_end
        x, y = x_end + 1, y_end + 1


def _anchors(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    """Returns the longest rising series of the lines that occur once on each side."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[int] = []
    ranked: list[tuple[int, int, int]] = []
    for x, line in enumerate(old):
        if (y := places.get(line)) is not None:
            rank = bisect_left(ends, y)
            ends[rank : rank + 1] = [y]
            ranked.append((rank, x, y))
    series: list[tuple[int, int]] = []
    for rank, x, y in reversed(ranked):
        if rank == len(ends) - len(series) - 1:
            series.append((x, y))
    return series[::-1]


class DiffLine(NamedTuple):
    """Holds one line of a diff."""

    kind: _Kind
    """`hunk` is an `@@` heading, and `note` a remark such as "binary" or "No newline"."""
    data: bytes
    """Without its sign and its line feed."""
    old_number: int | None = None
    new_number: int | None = None
    """Line numbers from 1, on the sides that have the line."""

    @property
    def text(self) -> str:
        """Returns the line without its sign, with spaces for tabs and controls spelled out."""
        if (text := self.data.decode(errors="backslashreplace")).isprintable():
            return text
        return "\t".join(map(escape_controls, text.split("\t"))).expandtabs(4)

    @property
    def sign(self) -> bytes:
        """Returns what comes before the line in a patch."""
        return _SIGNS.get(self.kind, b"")


def diff_lines(old: bytes, new: bytes, context: int = 3) -> Iterator[DiffLine]:
    """Yields each hunk's heading and lines, as git would write them."""
    before, after = split(old), split(new)
    heading, searched = b"", 0
    for group in _groups(edits(before, after), context):
        first, last = group[0], group[-1]
        lead, trail = min(context, first.start), min(context, len(before) - last.end)
        at, new_at = first.start - lead, first.new_start - lead
        earlier = (before[i] for i in reversed(range(searched, at)))
        heading, searched = next(filter(_is_heading, earlier), heading), at
        ranges = _range(at, last.end + trail), _range(new_at, last.new_end + trail)
        quoted = heading.decode(errors="ignore")[:_HEADING_LIMIT]
        yield DiffLine("hunk", f"@@ -{ranges[0]} +{ranges[1]} @@ {quoted}".rstrip().encode())
        for edit in (*group, Edit(last.end + trail, last.end + trail, 0, 0)):
            yield from _numbered("context", before[at : edit.start], at, new_at)
            yield from _numbered("removed", before[edit.start : edit.end], edit.start, None)
            yield from _numbered(
                "added", after[edit.new_start : edit.new_end], None, edit.new_start
            )
            at, new_at = edit.end, edit.new_end


def _groups(found: list[Edit], context: int) -> list[list[Edit]]:
    groups: list[list[Edit]] = []
    for edit in found:
        if not groups or edit.start - groups[-1][-1].end > 2 * context:
            groups.append([])
        groups[-1].append(edit)
    return groups


def _is_heading(line: bytes) -> bool:
    return line[:1].isalpha() or line[:1] in b"_$"


def _range(start: int, end: int) -> str:
    return f"{end}" if end - start == 1 else f"{start + (end > start)},{end - start}"


def _numbered(
    kind: _Kind, lines: list[bytes], at: int | None, new_at: int | None
) -> Iterator[DiffLine]:
    """Yields lines without their line feeds, and then git's note if the last had none.

    `at` and `new_at` count the lines before them, on the sides that have them.
    """
    for count, data in enumerate(lines, 1):
        old = None if at is None else at + count
        new = None if new_at is None else new_at + count
        yield DiffLine(kind, data.removesuffix(b"\n"), old, new)
    if lines and not lines[-1].endswith(b"\n"):
        yield DiffLine("note", b"\\ No newline at end of file")
