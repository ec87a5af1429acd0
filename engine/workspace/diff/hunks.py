"""Lays out the edits between two texts as the hunks of a unified diff."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...util.text import escape_controls
from .lines import Edit, edits, split

# As in git, a hunk's heading quotes this much of the last line before it that starts with a word.
_HEADING_LIMIT = 80
_SIGNS = {"context": b" ", "added": b"+", "removed": b"-"}


class DiffLine(NamedTuple):
    """Holds one line of a diff."""

    kind: Literal["hunk", "context", "added", "removed", "note"]
    """`hunk` is an `@@` heading, and `note` a remark such as "binary" or "No newline"."""
    data: bytes
    """Without its sign and its line feed."""
    old_number: int | None = None
    new_number: int | None = None
    """Line numbers from 1, on the sides that have the line."""

    @property
    def text(self) -> str:
        """Returns the line without its sign, with spaces for tabs and controls spelled out."""
        pieces = self.data.decode(errors="backslashreplace").split("\t")
        return "\t".join(map(escape_controls, pieces)).expandtabs(4)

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
            for i in range(at, edit.start):
                yield from _ended(DiffLine("context", before[i], i + 1, new_at + i - at + 1))
            for i in range(edit.start, edit.end):
                yield from _ended(DiffLine("removed", before[i], i + 1, None))
            for j in range(edit.new_start, edit.new_end):
                yield from _ended(DiffLine("added", after[j], None, j + 1))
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


def _ended(line: DiffLine) -> Iterator[DiffLine]:
    """Yields a line without its line feed, and then git's note if it had none."""
    kind, data, old_number, new_number = line
    yield DiffLine(kind, data.removesuffix(b"\n"), old_number, new_number)
    if not data.endswith(b"\n"):
        yield DiffLine("note", b"\\ No newline at end of file")
