"""Finds the words in which a changed line differs from the line that it replaces."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..workspace.diff.lines import DiffLine, edits
from .diff import DiffText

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
