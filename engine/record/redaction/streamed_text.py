"""Finds the secrets in a model's streamed reply, which spreads a text over many JSON events."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from .redactor import Redactor
from .secret_patterns import Extent

# The members in which the model APIs put the next piece of a text. The last may be cut off.
_PIECE = re.compile(
    rb'"(text|content|delta|partial_json|arguments|input|response|stringValue|thinking|reasoning'
    rb'|reasoning_content)": ?"((?:[^"\\]++|\\.)++)'
)


def find_in_pieces(body: bytes, redactor: Redactor, is_cut: bool) -> Iterator[Extent]:
    """Yields each piece of a secret. If the body `is_cut`, the start of a known one counts too."""
    texts: defaultdict[bytes, list[Extent]] = defaultdict(list)
    for piece in _PIECE.finditer(body):
        texts[piece[1]].append(piece.span(2))
    for pieces in texts.values():
        text = b"".join(body[start:end] for start, end in pieces)
        offsets = [*accumulate((end - start for start, end in pieces), initial=0)]
        found = redactor.find(text)
        if is_cut and (open_from := redactor.known.unfinished_from(text)) < len(text):
            found.append((open_from, len(text)))
        for first, last in found:
            for at in range(bisect_right(offsets, first) - 1, bisect_right(offsets, last - 1)):
                start, end = pieces[at]
                yield max(start, start + first - offsets[at]), min(end, start + last - offsets[at])
