"""Leaves out of a system prompt, or of an agent's context, what the record has already."""

import re
from itertools import groupby

from ...util.recent import RecentSet

# Hashes of lines that are remembered.
LINES_KEPT = 50_000
# Characters. A shorter stretch of known lines is kept, since it helps to read the new ones.
SHORTEST_OMISSION = 200

# A line, or a sentence of a long one.
_LINE = re.compile(r"[^\n]{0,300}+\n|.{1,600}?[.,] |.{1,600}", re.DOTALL)
# Ids, hashes, large counts, versions, dates and times.
_STAMP = re.compile(r"\b(?:[0-9a-f]++(?:[-:./T][0-9a-f]++)++Z?|[0-9a-f]{5,}+\b)")


class Repeats:
    def __init__(self) -> None:
        self._known = RecentSet[int](LINES_KEPT)

    def shorten(self, text: str, scope: object, *, ignore_stamps: bool) -> str:
        """Returns a text with a mark for each stretch that an earlier one in its scope had, or
        nothing if it is the same as one. Redact it first: a secret can span lines."""
        lines = _LINE.findall(text)
        keys = [hash((scope, without_stamps(line) if ignore_stamps else line)) for line in lines]
        if not self._known.add(hash(tuple(keys))):
            return ""
        marked = [(key in self._known, line) for key, line in zip(keys, lines, strict=True)]
        for key in keys:
            self._known.add(key)
        pieces: list[str] = []
        for is_known, stretch in groupby(marked, lambda each: each[0]):
            piece = "".join(line for _, line in stretch)
            is_left_out = is_known and len(piece) >= SHORTEST_OMISSION
            pieces.append(as_before(len(piece)) + "\n" if is_left_out else piece)
        return "".join(pieces)


def without_stamps(text: str) -> str:
    return _STAMP.sub("0", text)


def as_before(size: int) -> str:
    return f"[… {size:,} characters as before]"
