"""Finds the paths in the error messages that a sandbox prints, for the errors that mounts cause.

Watching every file call is too slow for a default, and a program nearly always prints the one that
stopped it. What is found here is the sandbox's claim, to be checked against the mount plan.
"""

import errno
import re
from collections import Counter
from collections.abc import Iterator

from .output import REACH, OutputWindow

# Without the first letter, which Go and Node write in lower case.
_PHRASES = {
    errno.EROFS: b"ead-only file system",
    errno.EBUSY: b"esource busy",
    errno.ENOENT: b"o such file or directory",
    errno.EXDEV: b"ross-device link",
}
# Messages of each kind that are read in a run, so that a flood of them slows nothing.
MESSAGE_LIMIT = 5000

_COLOUR = r"\x1b\[[\d;]*[mK]"
_QUOTED = r"""['"`‘]([^'"`‘’\n]+)['"`’]"""
# Python: `: 'a' -> 'b'`. Node: `, rename 'a' -> 'b'`.
_AFTER = rf"(?: or locked| not permitted)?[:,] (?:\w+ )?{_QUOTED}(?: -> {_QUOTED})?"
# C, Go and Java: `cannot move 'a' to 'b': `, `open /a b: `, `a/b: ` and `/a (`.
# Git: `'a' failed: `.
_BEFORE = (
    rf"(?:(?:{_QUOTED} (?:to|->) )?{_QUOTED}(?: failed)?|(?<!\S)(/(?:(?! /)[^:\n])*|[^\s:]+))"
    r"(?::| \()"
)
# Rust gives the cause a line of its own.
_CAUSED_BY = r"\s+Caused by:\s+"
_LEAD_IN = r" ?(?:Device or |[Ii]nvalid )?\w\Z"


class PrintedErrors:
    def __init__(self) -> None:
        self._read: Counter[int] = Counter()

    def find(self, output: OutputWindow) -> Iterator[tuple[int, str]]:
        """Yields the errno and path of each message in the new lines."""
        data, start, end = output
        for code, phrase in _PHRASES.items():
            after = start
            while self._read[code] < MESSAGE_LIMIT and (at := data.find(phrase, after, end)) >= 0:
                self._read[code] += 1
                after = at + len(phrase)
                sides = data[max(at - REACH, 0) : at], data[after : after + REACH]
                yield from ((code, path) for path in _paths(*map(_plain, sides)))


def _plain(data: bytes) -> str:
    return re.sub(_COLOUR, "", data.decode(errors="replace"))


def _paths(before: str, after: str) -> list[str]:
    """Returns the paths that stand right beside a phrase, and not others such as the program's."""
    found = re.match(_AFTER, after)
    if not found and after.startswith(" (os error"):
        found = re.search(_QUOTED + _CAUSED_BY + _LEAD_IN, before)
    found = found or re.search(_BEFORE + _LEAD_IN, before.rpartition("\n")[2])
    return [path for path in found.groups() if path and path.isprintable()] if found else []
