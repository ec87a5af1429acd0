"""Defines `Rows`, a list that can be shown before it is complete, and the filter for its rows."""

import asyncio
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson

from ..record.schema import LEVELS

_TERM = re.compile(r'(!?)(?:"([^"]*)"?|(\S*))')
_ESCAPE = b"\\u001b"

# A key passes through many turns of the loop. A real rest lets them all run; `sleep(0)` only one.
WORK_SECONDS, REST_SECONDS = 0.01, 0.001
# Reading for a view that is out of sight leaves most of the time, and the GIL, to the one in sight.
HIDDEN_REST_SECONDS = 0.05


@dataclass(frozen=True)
class RowFilter:
    """Holds a filter's terms: `word`, `"a phrase"`, `field:value`, and `!` for not.

    All of them must hold. They are in lower case, and case is ignored.
    """

    words: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict[str, str])
    unless: tuple[tuple[str, str], ...] = ()
    """The fields, each with a value, that must not match."""

    def __bool__(self) -> bool:
        return bool(self.words or self.without or self.fields or self.unless)

    def excluding(self, name: str, value: str) -> "RowFilter":
        return replace(self, unless=(*self.unless, (name, value)))

    def matches(self, text: str, facets: Mapping[str, object]) -> bool:
        """Tests a row. A field matches its facet's start, `zone` the whole, `level` also above."""
        return bool(self.select(1, lambda: [text], lambda name: [facets.get(name)]))

    def select(
        self,
        count: int,
        texts: Callable[[], Iterable[str]],
        facets: Callable[[str], Sequence[Hashable]],
    ) -> Sequence[int]:
        """Returns the indexes of those of `count` rows that match.

        The rows' texts, and their facets of one name, are asked for only if a term needs them.
        """
        kept: Sequence[int] = range(count)
        for terms, wanted in ((self.fields.items(), True), (self.unless, False)):
            for name, value in terms:
                column = facets(name)
                fitting = {each for each in set(column) if _holds(name, value, each) == wanted}
                kept = [index for index in kept if column[index] in fitting]
        if kept and (self.words or self.without):
            lowered = [text.lower() for text in texts()]
            for word in self.words:
                kept = [index for index in kept if word in lowered[index]]
            for word in self.without:
                kept = [index for index in kept if word not in lowered[index]]
        return kept

    def may_match(self, stored: bytes) -> bool:
        """Returns False if none of these lines of JSON can match, without parsing them."""
        missing = [needle for needle in self._needles if needle not in stored]
        # On screen, a word may go on across a change of colour.
        if not missing or (self.words and _ESCAPE in stored):
            return True
        lowered = stored.lower()
        return all(needle in lowered for needle in missing)

    @cached_property
    def _needles(self) -> list[bytes]:
        values = [value for name, value in self.fields.items() if name != "level"]
        parts = [part for term in (*self.words, *values) for part in term.split()]
        return [orjson.dumps(part)[1:-1] for part in parts if part.isascii()]


def parse_filter(text: str, field_names: Collection[str] = ()) -> RowFilter:
    """Parses a filter. A term like `https://a.test`, whose prefix is no field, is a plain word."""
    words: list[str] = []
    without: list[str] = []
    fields: dict[str, str] = {}
    unless: list[tuple[str, str]] = []
    for negated, phrase, word in _TERM.findall(text.lower()):
        name, colon, value = word.partition(":")
        if colon and name in field_names and negated:
            unless += [(name, value)] if value else []
        elif colon and name in field_names:
            fields |= {name: value} if value else {}
        elif phrase or word:
            (without if negated else words).append(phrase or word)
    return RowFilter(tuple(words), tuple(without), fields, tuple(unless))


def _holds(name: str, wanted: str, facet: object) -> bool:
    if facet is None:
        return False
    actual = str(facet).lower()
    if name == "zone":  # Or nothing could select `db` without `db-tools`.
        return actual == wanted
    if name != "level":
        return actual.startswith(wanted)
    lowest = next((i for i, level in enumerate(LEVELS) if level.startswith(wanted)), len(LEVELS))
    return actual.startswith(LEVELS[lowest:])


class Rows[T](ABC):
    """A list of numbered rows. Older ones, found later, get lower numbers, even below zero."""

    constant = False
    """Whether a row, once there, always looks the same."""
    search_step = 200
    """How many rows can be searched in a few milliseconds."""

    @property
    @abstractmethod
    def numbers(self) -> range: ...

    @abstractmethod
    def __getitem__(self, number: int) -> T: ...

    def advance(self) -> bool:
        """Does a few milliseconds of reading, and returns whether there may be more to do."""
        return False

    def is_behind(self) -> bool:
        """Returns whether `fetch` has work to do."""
        return False

    def fetch(self) -> None:
        """Does, in a thread, reading that cannot be cut into steps. `advance` shows the result."""
        return

    def matches(self, row: T, query: RowFilter) -> bool:
        return False

    def first_match(self, numbers: range, query: RowFilter) -> int | None:
        """Returns the first of `numbers` that matches: at most `search_step`, in either order."""
        return next((number for number in numbers if self.matches(self[number], query)), None)

    def bookmark(self, number: int) -> Callable[[], int]:
        """Returns a function that gives this row's number after `advance` has moved it."""
        return lambda: number

    def close(self) -> None:
        """Releases any open files."""
        return


class Listed[T](Rows[T]):
    """Rows that are all in memory."""

    def __init__(self, items: Sequence[T] = ()) -> None:
        self.items = items

    @property
    def numbers(self) -> range:
        return range(len(self.items))

    def __getitem__(self, number: int) -> T:
        return self.items[number]


class Throttle:
    """Lets long reading share the event loop with keys and answers."""

    def __init__(self) -> None:
        self._rested = time.monotonic()

    async def rest_if_due(self, *, hidden: bool = False) -> None:
        if time.monotonic() - self._rested > WORK_SECONDS:
            await asyncio.sleep(HIDDEN_REST_SECONDS if hidden else REST_SECONDS)
            self._rested = time.monotonic()
