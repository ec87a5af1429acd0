"""Splits a line of the rule language into words, and builds the errors for bad input."""

import re
from collections.abc import Generator, Iterable
from contextlib import contextmanager

from ..util.errors import CrenelError

# Twice what common servers accept as a request line, so a rule can name any real path.
LINE_LIMIT = 16384
_WORD = re.compile(r"""\s*+(?:#.*|"([^"]*)"(?!\S)|'([^']*)'(?!\S)|([^\s"']++)(?!\S))""")


def split_words(line: str) -> list[str]:
    """Splits into words: bare or in either quotes, with no escapes. `#` starts a comment."""
    if len(line) > LINE_LIMIT:
        raise CrenelError(f"a rule has at most {LINE_LIMIT} characters")
    line = line.strip()
    if "\n" in line:
        raise CrenelError("a rule is one line. Give each rule by itself")
    words: list[str] = []
    position = 0
    while position < len(line):
        match = _WORD.match(line, position)
        if not match:
            raise CrenelError("a quote is not closed, or has no space beside it")
        if match.lastindex:
            words.append(match[match.lastindex])
        position = match.end()
    return words


def unknown(kind: str, word: str, known: Iterable[str]) -> CrenelError:
    """Returns the error for a word that is none of `known`, naming the nearest."""
    import difflib

    names = sorted(known)
    nearest = [name for name in names if name.startswith(f"{word}_")]
    nearest = nearest or difflib.get_close_matches(word[:80], names, n=1)
    hint = (
        f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(names)}"
    )
    return CrenelError(f"unknown {kind} {word[:80]!r}. {hint}")


@contextmanager
def located(origin: str) -> Generator[None]:
    """Puts `origin`, such as `agent.yaml:7`, before the text of an error raised within."""
    try:
        yield
    except CrenelError as error:
        raise CrenelError(f"{origin}: {error}") from None
