"""Parses and applies a pane's filter: `word`, `"a phrase"`, `field:value`, and `!` for not."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import orjson

from ..record.schema import LEVELS

_TERM = re.compile(r'(!?)(?:"([^"]*)"?|(\S*))')


@dataclass(frozen=True)
class RowFilter:
    """A parsed filter, all of whose terms must hold. They are in lower case; case is ignored."""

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
        """Tests a row. A field matches its facet's start; `level` also matches higher levels."""
        text = text.lower()
        return (
            all(word in text for word in self.words)
            and not any(word in text for word in self.without)
            and all(_holds(name, value, facets.get(name)) for name, value in self.fields.items())
            and not any(_holds(name, value, facets.get(name)) for name, value in self.unless)
        )

    def may_match(self, stored: bytes) -> bool:
        """Returns False if none of these lines of JSON can match, without parsing them."""
        if not self._needles:
            return True
        lowered = stored.lower()
        return all(needle in lowered for needle in self._needles)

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
    if name != "level":
        return actual.startswith(wanted)
    lowest = next((i for i, level in enumerate(LEVELS) if level.startswith(wanted)), len(LEVELS))
    return actual.startswith(LEVELS[lowest:])
