"""Applies a filter to stored console lines, events or requests, a block of lines at a time.

A call for each line would take longer than all the searching does.
"""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from io import BytesIO
from typing import Any

import orjson

from ..record.schema import DAMAGE, EVENTS, LOGS
from ..util.text import plain_text
from .rows import RowFilter

# What lies between the texts of two console lines. The time and the stream take 57 characters.
_BETWEEN = re.compile(r'"(?:,"screen":true|)}\n(?:(?s:.{57}).*?,"line":"|\Z)')


def matching(file: str, block: bytes, count: int, query: RowFilter) -> Sequence[int]:
    """Returns the indexes of the matches among the `count` lines of a block of `file`.

    A damaged line is searched as it is stored.
    """
    columns = _Columns(file, block, count)
    try:
        return query.select(count, columns.texts, columns.facets)
    except DAMAGE:
        if count == 1:
            return range(query.matches(block.decode(errors="replace"), {}))
        return [i for i, line in enumerate(BytesIO(block)) if matching(file, line, 1, query)]


def printed_object(text: str) -> dict[str, Any] | None:
    """Returns the JSON object that a console line's text is, if it is one."""
    try:
        return orjson.loads(text) if text.startswith("{") else None
    except orjson.JSONDecodeError:
        return None


class _Columns:
    """Gives what a filter sees of each line in a block, or raises one of `DAMAGE`."""

    def __init__(self, file: str, block: bytes, count: int) -> None:
        self._file, self._block, self._count = file, block, count

    def texts(self) -> list[str]:
        if self._file != LOGS:
            return list(map(_event_text if self._file == EVENTS else _request_text, self._values))
        texts = self._one_for_each(_BETWEEN.split('"}\n' + self._block.decode())[1:-1])
        if b"\\" not in self._block:
            return texts
        shown = plain_text(orjson.loads('"' + "\\n".join(texts) + '"'))
        return self._one_for_each(shown.split("\n"))

    def facets(self, name: str) -> list[Hashable]:
        if (self._file, name) == (LOGS, "level"):
            printed = (printed_object(value["line"]) for value in self._values)
            return [str(each["level"]) if each and "level" in each else None for each in printed]
        return [value.get(name) for value in self._values]

    @cached_property
    def _values(self) -> list[dict[str, Any]]:
        members = self._block.removesuffix(b"\n").replace(b"\n", b",")
        return self._one_for_each(orjson.loads(b"[%b]" % members))

    def _one_for_each[T](self, column: list[T]) -> list[T]:
        if len(column) != self._count:
            raise ValueError("a line is damaged")
        return column


def _event_text(event: dict[str, Any]) -> str:
    shown = (event.get("data", {}).get(name, "") for name in ("method", "path", "reason"))
    return " ".join(map(str, (event["event"], event["msg"], *shown)))


def _request_text(request: dict[str, Any]) -> str:
    parts = (request[name] for name in ("method", "url", "status", "decision", "error"))
    return " ".join(str(part) for part in parts if part)
