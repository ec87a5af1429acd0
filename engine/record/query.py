"""Selects lines for the options of `crenel logs`. Bytes are searched before JSON is parsed."""

from collections.abc import Callable
from typing import Any

import orjson
from ahocorasick_rs import BytesAhoCorasick

from .schema import DAMAGE, DAMAGED_LINE, LEVELS, Event, Level, LogLine, Stream


class Query:
    """Selects the lines that hold every needle and whose parsed entry `accept` takes.

    `since` is a timestamp before which the reader does not start.
    """

    def __init__(
        self,
        *needles: bytes,
        accept: Callable[[Any], bool] | None = None,
        since: str | None = None,
    ) -> None:
        self.since = since
        self._searches = [BytesAhoCorasick([needle]) for needle in needles]
        self._accept = accept

    def select(self, block: bytes) -> bytes:
        """Returns the matching lines among these whole lines."""
        for search in self._searches:
            block = _lines_with(search, block)
        if not (self._accept and block):
            return block
        return b"".join([line + b"\n" for line in block.split(b"\n")[:-1] if self._accepts(line)])

    def _accepts(self, line: bytes) -> bool:
        try:
            return not self._accept or self._accept(orjson.loads(line))
        except DAMAGE:
            return False


EVERYTHING = Query()


def log_query(stream: Stream | None, text: str | None, since: str | None) -> Query:
    """Builds a query for a stream's console lines that hold `text`, literally and by case."""
    needles = [_member("stream", stream)] if stream else []
    if not text:
        return Query(*needles, since=since)
    # The record holds U+FFFD where the output was not UTF-8.
    wanted = text.encode(errors="surrogateescape").decode(errors="replace")

    def accept(entry: LogLine) -> bool:
        return wanted in entry["line"]

    return Query(orjson.dumps(wanted)[1:-1], *needles, accept=accept, since=since)


def event_query(
    category: str | None, source: str | None, level: Level | None, since: str | None
) -> Query:
    """Builds a query for events of one category and source, at `level` or above."""
    wanted = {name: value for name, value in (("category", category), ("source", source)) if value}
    levels = LEVELS[LEVELS.index(level or "trace") :]

    def accept(event: Event) -> bool:
        return event["level"] in levels and wanted.items() <= event.items()

    needles = [_member(name, value) for name, value in wanted.items()]
    return Query(*needles, accept=accept if wanted or level else None, since=since)


def rendered(block: bytes, render: Callable[[Any], str]) -> list[str]:
    """Returns each line as text. A damaged line is marked as such and hides no other."""
    texts: list[str] = []
    for line in block.split(b"\n")[:-1]:
        try:
            texts.append(render(orjson.loads(line)))
        except DAMAGE:
            texts.append(DAMAGED_LINE)
    return texts


def _member(name: str, value: str) -> bytes:
    return orjson.dumps({name: value})[1:-1]


def _lines_with(search: BytesAhoCorasick, block: bytes) -> bytes:
    lines: list[bytes] = []
    end = 0
    for _, at, _ in search.find_matches_as_indexes(block):
        if at >= end:
            end = block.index(b"\n", at) + 1
            lines.append(block[block.rfind(b"\n", 0, at) + 1 : end])
    return b"".join(lines)
