"""Gives a run's audit entries as rows, all of them or those that match a filter."""

import re
import time
from array import array
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from ..audit import entries
from ..model.zones import MAIN
from ..record.chain.format import TYPES, ChainEntry
from ..util.clock import ago, epoch, timestamp
from ..util.errors import CrenelError, error_context
from .rows import RowFilter, Rows

# Entries read at a time. One may cover 64 KB of output, all of which a text filter reads.
PAGE = 64
# Entries filtered at a time when the database can do it alone.
STRIDE = 1000
# A text filter takes twice as many entries next time, up to this, if a step was this quick.
TEXT_STRIDE, QUICK_SECONDS = 512, 0.015
# More pages than a screen shows.
CACHED_PAGES = 64

_DATE = re.compile(r"\d{4}-\d\d(-\d\d(t[\d:.]*)?)?")


class Entries(Rows[ChainEntry]):
    """All of a run's audit entries. A row's number is its sequence number."""

    constant = True
    search_step = PAGE

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last = 0
        self._page = lru_cache(CACHED_PAGES)(self._read_page)

    @property
    def numbers(self) -> range:
        return range(1, self._last + 1)

    def __getitem__(self, number: int) -> ChainEntry:
        """Returns an entry, or raises KeyError if it was removed."""
        return self._page(number // PAGE)[number]

    def advance(self) -> bool:
        if (last := entries.count(self._folder)) != self._last:
            self._last = last
            self._page.cache_clear()
        return False

    def matches(self, row: ChainEntry, query: RowFilter) -> bool:
        return query.matches(f"{row.type} {row.summary} {row.host}", {})

    def _read_page(self, page: int) -> dict[int, ChainEntry]:
        """Reads entries to show. The summary begins with the zone, unless that is `main`."""
        found = entries.scan(self._folder, after=page * PAGE - 1, before=(page + 1) * PAGE)
        return {
            entry.seq: entry if zone in ("", MAIN) else entry._replace(summary=f"[{zone}] {text}")
            for entry, text, zone in found
        }


class MatchingEntries(Entries):
    """The entries that match, found from the newest back. Text is sought in their output too."""

    def __init__(self, folder: Path, query: RowFilter) -> None:
        super().__init__(folder)
        self._wanted, self._text = _filter(query), replace(query, fields={})
        self._stride = PAGE if query.words or self._wanted.zone else STRIDE
        self._high = entries.count(folder)
        self._low = min(self._high + 1, entries.END)
        self._older, self._newer = array("q"), array("q")

    @property
    def numbers(self) -> range:
        return range(-len(self._older), len(self._newer))

    def __getitem__(self, number: int) -> ChainEntry:
        return super().__getitem__(self._newer[number] if number >= 0 else self._older[~number])

    def advance(self) -> bool:
        began = time.monotonic()
        super().advance()
        newer = self._last > self._high and entries.page(self._folder, after=self._high, limit=1)
        if newer:
            after, self._high = self._high, min(newer[0].seq + self._stride, self._last)
            self._newer.extend(self._between(after, self._high + 1))
        older = self._low > 1 and entries.page(self._folder, before=self._low, limit=1)
        if older:
            before, self._low = self._low, max(older[0].seq - self._stride, 1)
            self._older.extend(self._between(self._low - 1, before)[::-1])
        if self._wanted.text or self._wanted.zone:
            quick = older and time.monotonic() - began < QUICK_SECONDS
            self._stride = (
                min(self._stride * 2, TEXT_STRIDE) if quick else max(self._stride // 2, PAGE)
            )
        return bool(newer or older)

    def _between(self, after: int, before: int) -> list[int]:
        found = [*entries.scan(self._folder, self._wanted, after=after, before=before)]
        kept = self._text.select(
            len(found),
            lambda: [f"{text} {each.host}" for each, text, _ in found],
            lambda _: [None] * len(found),
        )
        return [found[index].entry.seq for index in kept]


def _filter(query: RowFilter) -> entries.Filter:
    if any(name == "zone" for name, _ in query.unless):
        raise CrenelError("`!` does not go with zone: in this view. Name the zone to show")
    if any(name != "type" for name, _ in query.unless):
        raise CrenelError("`!` does not go with a time. Use since: or until:")
    prefix, others = query.fields.get("type", ""), tuple(value for _, value in query.unless)
    types = tuple(name for name in TYPES if name.startswith(prefix) and not name.startswith(others))
    if not types:
        raise CrenelError(f"no type fits that filter. The types are {', '.join(TYPES)}")
    return entries.Filter(
        types=types if prefix or others else (),
        text=query.words[0] if query.words else "",
        since=_time(query.fields.get("since", "")),
        until=_time(query.fields.get("until", "")),
        zone=query.fields.get("zone", ""),
    )


def _time(text: str) -> str:
    """Parses a local time, as `2026-10-08` or `2026-10-08T14:22`, or a duration back from now."""
    if not _DATE.fullmatch(text):
        return text and ago(text)
    with error_context(f"{text!r} is not a time", ValueError):
        return timestamp(epoch(text.upper() + "0000-01-01"[len(text) :]))
