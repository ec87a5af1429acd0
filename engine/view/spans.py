"""A run's spans as the rows of a tree that can be folded. A node holds an offset, not its text."""

from bisect import bisect_left, insort
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from math import inf
from pathlib import Path

import orjson

from ..clock import epoch
from ..record.formats import span_line
from ..record.query import DAMAGE
from ..record.schema import TRACES, Span
from .chunks import Chunks
from .query import Query
from .rows import Rows


@dataclass(slots=True, eq=False)
class Node:
    start: float
    offset: int = 0
    parent: "Node | None" = None
    children: "list[Node] | tuple[()]" = ()
    branches: "list[Node] | tuple[()]" = ()
    """Those of `children` that have children of their own."""
    folded: bool = False

    def lineage(self) -> list["Node"]:
        """From the top level down to this node."""
        nodes: list[Node] = [self]
        while (parent := nodes[-1].parent) and parent.parent:
            nodes.append(parent)
        return nodes[::-1]

    @property
    def is_last(self) -> bool:
        return not self.parent or self.parent.children[-1:] == [self]


def _with(nodes: list[Node] | tuple[()], node: Node) -> list[Node]:
    nodes = nodes or []
    insort(nodes, node, key=lambda each: each.start)
    return nodes


class SpanTree(Rows[Node]):
    """With a query, the rows are the matching spans in one flat list."""

    def __init__(self, folder: Path, query: Query) -> None:
        self.start, self.end = inf, -inf
        """The time axis, in seconds since the epoch."""
        self._chunks = Chunks(folder / TRACES)
        self._query = query
        self._root = Node(0)
        self._nodes: dict[str, Node] = {}
        self._flat: list[Node] | None = None

    @property
    def numbers(self) -> range:
        return range(len(self._rows()))

    def __getitem__(self, number: int) -> Node:
        return self._rows()[number]

    def span(self, node: Node) -> Span:
        return orjson.loads(self._chunks.lines(node.offset, node.offset))

    def number_of(self, node: Node) -> int:
        return self._rows().index(node)

    def fold(self, node: Node, folded: bool) -> None:
        node.folded, self._flat = folded, None

    def advance(self) -> bool:
        offset, data = self._chunks.newer()
        for line in BytesIO(data):
            with suppress(*DAMAGE):
                self._add(orjson.loads(line), offset)
            offset += len(line)
        return bool(data)

    def matches(self, row: Node, query: Query) -> bool:
        return _matches(self.span(row), query)

    def bookmark(self, number: int) -> Callable[[], int]:
        if number not in self.numbers:
            return lambda: number
        node = self[number]
        return lambda: self._rows().index(node, number)

    def close(self) -> None:
        self._chunks.close()

    def _add(self, span: Span, offset: int) -> None:
        start = epoch(span["start"])
        self.start = min(self.start, start)
        self.end = max(self.end, start + (span["duration_ms"] or 0) / 1000)
        if node := self._nodes.get(span["span_id"]):
            node.offset = offset
        elif not self._query:
            self._insert(span, start, offset, self._nodes.get(span["parent_span_id"] or ""))
        elif _matches(span, self._query):
            self._insert(span, start, offset, None)

    def _insert(self, span: Span, start: float, offset: int, parent: Node | None) -> None:
        parent = parent or self._root
        if not parent.children and parent.parent:
            parent.parent.branches = _with(parent.parent.branches, parent)
        node = self._nodes[span["span_id"]] = Node(start, offset, parent)
        parent.children = _with(parent.children, node)
        self._flat = None

    def _rows(self) -> list[Node]:
        if self._flat is None:
            self._flat = _flatten(self._root)
        return self._flat


def _flatten(root: Node) -> list[Node]:
    """Runs of leaves are copied as slices, so the time goes by the branches, not the spans."""
    rows: list[Node] = []
    pending: list[Node | list[Node]] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            rows += item
        elif item.children and not item.folded:
            pieces: list[Node | list[Node]] = []
            done = 0
            for end in sorted(_position(item.children, each) + 1 for each in item.branches):
                pieces += [item.children[done:end], item.children[end - 1]]
                done = end
            pending += [item.children[done:], *reversed(pieces)]
    return rows


def _position(nodes: list[Node], node: Node) -> int:
    return nodes.index(node, bisect_left(nodes, node.start, key=lambda each: each.start))


def _matches(span: Span, query: Query) -> bool:
    return query.matches(span_line(span, live=True), {"status": span["status"]})
