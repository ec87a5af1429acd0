"""Walks one JSON object of any size and layout, holding one inner value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from ..record.chain.format import SIZE_LIMIT

# Characters per read: several of the largest usual entries.
CHUNK = 1 << 19
# The bytes of one entry can take three times as many characters when a tool re-escapes them.
VALUE_LIMIT = 4 * SIZE_LIMIT
# A value that the buffer cuts off fails within this many characters of the cut, or in a string.
_LONGEST_TOKEN = 16
_VISIBLE = re.compile("[^ \t\n\r]")


class JsonStream:
    """Parses JSON piece by piece. Raises ValueError for bad JSON or a repeated name."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = json.JSONDecoder(object_pairs_hook=_unique)
        self._text = ""
        self._at = 0

    def members(self) -> Iterator[str]:
        """Yields the outer object's names. Take each value, by `value` or `items`, in turn."""
        for _ in self._sequence("{", "}"):
            if self._peek() != '"':
                raise ValueError("a name is missing")
            name = self.value()
            self._expect(":")
            yield name
        if self._peek():
            raise ValueError("text follows the end")

    def items(self) -> Iterator[Any]:
        for _ in self._sequence("[", "]"):
            yield self.value()

    def value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except RecursionError:
                raise ValueError("a value is nested too deeply") from None
            except json.JSONDecodeError as error:
                near_end = len(self._text) - error.pos < _LONGEST_TOKEN
                if not ((near_end or error.msg.startswith("Unterminated")) and self._read()):
                    raise ValueError(error.msg.removesuffix(" at")) from None
            else:
                if end < len(self._text) or not self._read():
                    self._at = end
                    return value

    def _sequence(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise ValueError(f"{mark!r} is missing")
        self._at += 1

    def _peek(self) -> str:
        """Returns the next character that is not white space; empty at the end."""
        while not (match := _VISIBLE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read():
                return ""
        self._at = match.start()
        return match[0]

    def _read(self) -> bool:
        """Reads more, doubling what is pending so that a long value is parsed in linear time."""
        pending = len(self._text) - self._at
        if pending > VALUE_LIMIT:
            raise ValueError("a value is too long")
        if more := self._file.read(max(CHUNK, pending)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object has a name twice")
    return members
