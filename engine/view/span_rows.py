"""Gives a run's spans as the rows of a tree. A node holds its span's offset, not its text."""

from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from ..record.line_file import LineFile
from ..record.schema import DAMAGE, TRACES, Span
from ..record.text_formats import span_line
from ..util.clock import epoch
from .foldable_tree import Node, Tree
from .lazy_rows import Listed
from .row_filter import RowFilter

if TYPE_CHECKING:  # Importing it would delay the first screen.
    from .tool_steps import ToolSteps


class Spans(Listed[Node]):
    """The visible rows of the span tree, or with a filter the matching spans in one flat list."""

    def __init__(self, folder: Path, query: RowFilter, steps: "ToolSteps") -> None:
        self.steps = steps
        self.tree = Tree()
        super().__init__(self.tree.rows)
        self.start, self.end = inf, -inf
        """The time axis, in seconds since the epoch."""
        self._file = LineFile(folder / TRACES)
        self._query = query
        self._nodes: dict[str, Node] = {}

    def span(self, node: Node) -> Span:
        return orjson.loads(self._file.lines(node.offset, node.offset))

    def advance(self) -> bool:
        offset, data = self._file.newer()
        for line in BytesIO(data):
            with suppress(*DAMAGE):
                self._add(orjson.loads(line), offset)
            offset += len(line)
        return bool(data)

    def is_behind(self) -> bool:
        return self.steps.is_behind()

    def fetch(self) -> None:
        self.steps.fetch()

    def matches(self, row: Node, query: RowFilter) -> bool:
        return _matches(self.span(row), query)

    def bookmark(self, number: int) -> Callable[[], int]:
        node = self[number] if number in self.numbers else None
        return lambda: self.tree.number_of(node) if node else number

    def close(self) -> None:
        self._file.close()

    def _add(self, span: Span, offset: int) -> None:
        start = epoch(span["start"])
        self.start = min(self.start, start)
        self.end = max(self.end, start + (span["duration_ms"] or 0) / 1000)
        if node := self._nodes.get(span["span_id"]):
            node.offset = offset
        elif not self._query or _matches(span, self._query):
            parent = None if self._query else self._nodes.get(span["parent_span_id"] or "")
            self._nodes[span["span_id"]] = self.tree.add(start, offset, parent)


def _matches(span: Span, query: RowFilter) -> bool:
    return query.matches(span_line(span, live=True), {"status": span["status"]})
