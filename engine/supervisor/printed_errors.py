"""Finds the paths in the error messages that a sandbox prints, for the errors that mounts cause.

Watching every file call is too slow for a default, and a program nearly always prints the one that
stopped it. What is found here is the sandbox's claim, to be checked against the mount plan.
"""

import errno
import re
from collections import Counter
from collections.abc import Iterator

# Without the first letter, which Go and Node write in lower case.
_PHRASES = {
    errno.EROFS: b"ead-only file system",
    errno.EBUSY: b"esource busy",
    errno.ENOENT: b"o such file or directory",
}
# Messages of each kind that are read in a run, so that a flood of them slows nothing.
MESSAGE_LIMIT = 5000
# Bytes on either side of a phrase in which its path is looked for.
_REACH = 512

_COLOUR = r"\x1b\[[\d;]*[mK]"
_QUOTED = r"""['"`‘]([^'"`‘’\n]+)['"`’]"""
# Python: `: 'a' -> 'b'`. Node: `, rename 'a' -> 'b'`.
_AFTER = rf"(?: or locked)?[:,] (?:\w+ )?{_QUOTED}(?: -> {_QUOTED})?"
# C, Go and Java: `cannot move 'a' to 'b': `, `open /a b: `, `a/b: ` and `/a (`.
_BEFORE = rf"(?:(?:{_QUOTED} (?:to|->) )?{_QUOTED}|(?<!\S)(/(?:(?! /)[^:\n])*|[^\s:]+))(?::| \()"
# Rust gives the cause a line of its own.
_CAUSED_BY = r"\s+Caused by:\s+"
_LEAD_IN = r" ?(?:Device or )?\w\Z"


class PrintedErrors:
    def __init__(self) -> None:
        self._read: Counter[int] = Counter()
        self._ends: dict[str, tuple[bytes, int]] = {}
        """For each stream, its last bytes, and where the unfinished line begins in them."""

    def in_stream(self, stream: str, data: bytes) -> list[tuple[int, str]]:
        """Returns the errno and path of each message whose line this piece of a stream ends."""
        kept, start = self._ends.get(stream, (b"", 0))
        data = kept + data
        end = max(data.rfind(b"\n") + 1, start)
        cut = max(len(data) - 2 * _REACH, 0)
        self._ends[stream] = data[cut:], max(end - cut, 0)
        return list(self._find(data, start, end))

    def in_unfinished_lines(self) -> list[tuple[int, str]]:
        return [found for stream in list(self._ends) for found in self.in_stream(stream, b"\n")]

    def in_text(self, text: str) -> list[tuple[int, str]]:
        data = text.encode(errors="replace")
        return list(self._find(data, 0, len(data)))

    def _find(self, data: bytes, start: int, end: int) -> Iterator[tuple[int, str]]:
        for code, phrase in _PHRASES.items():
            after = start
            while self._read[code] < MESSAGE_LIMIT and (at := data.find(phrase, after, end)) >= 0:
                self._read[code] += 1
                after = at + len(phrase)
                sides = data[max(at - _REACH, 0) : at], data[after : after + _REACH]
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
