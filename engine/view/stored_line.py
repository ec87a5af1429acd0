"""Holds one stored console line, event or request, and tells what a filter sees of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import orjson

from ..record.line_file import written_at
from ..record.schema import DAMAGE, EVENTS, LOGS, NETWORK
from ..util.clock import epoch, timestamp
from ..util.text import plain_line
from .row_filter import RowFilter


@dataclass(frozen=True)
class Line:
    file: str
    raw: bytes

    @cached_property
    def value(self) -> dict[str, Any]:
        """The parsed line. It, or its use, raises one of `DAMAGE` if Crenel did not write it so."""
        return orjson.loads(self.raw)

    def printed_object(self) -> dict[str, Any] | None:
        """Returns the JSON object that the program printed as this console line, if it did."""
        text: str = self.value["line"]
        try:
            return orjson.loads(text) if text.startswith("{") else None
        except orjson.JSONDecodeError:
            return None

    def matches(self, query: RowFilter) -> bool:
        try:
            return query.may_match(self.raw) and query.matches(*self._searchable())
        except DAMAGE:
            return query.matches(self.raw.decode(errors="replace"), {})

    def _searchable(self) -> tuple[str, dict[str, Any]]:
        value = self.value
        if self.file == LOGS:
            level = (self.printed_object() or {}).get("level")
            return plain_line(value["line"]), {"stream": value["stream"], "level": level}
        if self.file == EVENTS:
            shown = (value.get("data", {}).get(name, "") for name in ("method", "path", "reason"))
            return " ".join(map(str, (value["event"], value["msg"], *shown))), value
        parts = (value[name] for name in ("method", "url", "status", "decision", "error"))
        return " ".join(str(part) for part in parts if part), value


def sort_time(file: str, raw: bytes) -> bytes:
    """Returns the timestamp that orders a file: a line's first field, or a request's end."""
    if file != NETWORK:
        return written_at(raw)
    try:
        entry = orjson.loads(raw)
        return timestamp(epoch(entry["timestamp"]) + entry["duration_ms"] / 1000).encode()
    except (*DAMAGE, OverflowError, OSError):
        return b""
