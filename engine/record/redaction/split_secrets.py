"""Finds secrets whose text is split: by colour codes, or over the events of a model's reply."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from .known_secrets import KnownSecrets
from .secret_patterns import Extent

# As `grep --color` puts around a match, also within JSON.
_COLOUR = re.compile(rb"\x1b\[[0-9;:]{0,40}+[mK]")
_COLOUR_IN_JSON = re.compile(rb"\\u001[bB]\[[0-9;:]{0,40}+[mK]")
# The members in which the model APIs put the next piece of a text. The last may be cut off.
_PIECE = re.compile(
    rb'"(text|content|delta|partial_json|arguments|input|response|stringValue|thinking|reasoning'
    rb'|reasoning_content)": ?"((?:[^"\\]++|\\.)++)'
)


def find_across_colours(data: bytes, known: KnownSecrets) -> Iterator[Extent]:
    """Yields each piece of a known secret that changes colour."""
    for colour in (_COLOUR, _COLOUR_IN_JSON):
        text, count = colour.subn(b"", data)
        if count and (found := known.find(text)):
            edges = [0, *(at for code in colour.finditer(data) for at in code.span()), len(data)]
            pieces = [*zip(edges[::2], edges[1::2], strict=True)]
            yield from _within(pieces, (match[:2] for match in found))


def find_across_events(
    body: bytes, find: Callable[[bytes], list[Extent]], known: KnownSecrets, is_cut: bool
) -> Iterator[Extent]:
    """Yields each piece of a secret. If the body `is_cut`, the start of a known one counts too."""
    texts: defaultdict[bytes, list[Extent]] = defaultdict(list)
    for piece in _PIECE.finditer(body):
        texts[piece[1]].append(piece.span(2))
    for pieces in texts.values():
        text = b"".join(body[start:end] for start, end in pieces)
        open_from = known.unfinished_from(text) if is_cut else len(text)
        yield from _within(pieces, [*find(text), (open_from, len(text))])


def _within(pieces: list[Extent], found: Iterable[Extent]) -> Iterator[Extent]:
    """Takes extents in the pieces' joined text, and yields them where the pieces stand."""
    offsets = [*accumulate((end - start for start, end in pieces), initial=0)]
    for first, last in found:
        for at in range(bisect_right(offsets, first) - 1, bisect_right(offsets, last - 1)):
            (start, end), shift = pieces[at], pieces[at][0] - offsets[at]
            if start < end:
                yield max(start, first + shift), min(end, last + shift)
