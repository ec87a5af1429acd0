"""Redacts the rows of a screen, where a program may wrap a secret or cut it off at the edge."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from .redactor import Redactor, mask
from .secret_forms import encode
from .secret_patterns import Extent

_BORDER = "(?:[ |]|\xa0|│|┃|║|▌|▎)*+".encode()
# What a program puts before a wrapped row: nothing, space and borders, or also a diff's sign.
_MARGINS = [re.compile(each) for each in (b"", _BORDER, _BORDER + b"[-+>]? *")]
_CUT_MARK = re.compile(r"(?:…|\.\.\.|[>$|\\])\Z".encode())
# A shorter row has ended by itself, so a token's shape does not go on in the next.
_WRAPPED_FROM = 30
_LONG_TOKEN = 20
_WORD = re.compile(rb"\W?[A-Z]?[a-z]{0,12}\W{0,2}")
# Fewer bytes than this of a known secret, at a row's edge, may be there by chance.
_SHORTEST_PIECE = 10


def redact_rows(lines: list[str], picked: list[int], redactor: Redactor) -> list[bytes]:
    """Returns the picked rows, redacted as they stand and also as one text without margins."""
    rows = [encode(line.replace("\n", " ")) for line in lines]
    found: list[list[Extent]] = [[] for _ in rows]

    def search(
        margins: tuple[int, ...], ends: list[bytes], find: Callable[[bytes], Iterable[Extent]]
    ) -> None:
        pieces = [row[skip:] + end for row, skip, end in zip(rows, margins, ends, strict=True)]
        starts = list(accumulate(map(len, pieces), initial=0))
        for first, last in find(b"".join(pieces)):
            for at in range(bisect_right(starts, first) - 1, bisect_right(starts, last - 1)):
                shift = margins[at] - starts[at]
                start, end = max(first + shift, margins[at]), min(last + shift, len(rows[at]))
                # A token at a row's end only seems to take in the ordinary word that follows.
                is_past_token = find is not find_known and starts[at] - first >= _LONG_TOKEN
                if start < end and not (
                    is_past_token and _WORD.fullmatch(rows[at], start, end) and not ends[at - 1]
                ):
                    found[at].append((start, end))

    def find_known(data: bytes) -> Iterable[Extent]:
        return (match[:2] for match in redactor.known.find(data))

    values = [encode(value) for value in redactor.known.names]
    unwrapped = [b"" if len(row) >= _WRAPPED_FROM else b"\n" for row in rows]
    for margins in {tuple(_width(margin, row) for row in rows) for margin in _MARGINS}:
        search(margins, [b"\n"] * len(rows), redactor.find)
        search(margins, unwrapped, redactor.find)
        for end in (b"", b" ") if values else ():
            search(margins, [end] * len(rows), find_known)
        for at in picked if values else ():
            found[at] += _pieces(rows[at], margins[at], values)
    return [mask(rows[at], sorted(found[at]), 0, len(rows[at])) for at in picked]


def _width(margin: re.Pattern[bytes], row: bytes) -> int:
    return match.end() if (match := margin.match(row)) else 0


def _pieces(row: bytes, margin: int, values: list[bytes]) -> Iterator[Extent]:
    """Yields where the row starts with the rest of a value, or ends with the start of one."""
    text = _CUT_MARK.sub(b"", row[margin:])
    if len(text) < _SHORTEST_PIECE:
        return
    head, tail = text[:_SHORTEST_PIECE], text[-_SHORTEST_PIECE:]
    for value in values:
        if (at := value.find(head)) >= 0 and value[at:].startswith(text[: len(value) - at]):
            yield margin, margin + min(len(text), len(value) - at)
        if (at := value.find(tail)) >= 0 and text.endswith(value[: at + _SHORTEST_PIECE]):
            yield margin + len(text) - at - _SHORTEST_PIECE, margin + len(text)
