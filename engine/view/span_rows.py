"""Gives a run's spans as the rows of a tree. A node holds its span's offset, not its text.

The tree can be folded, and is kept as the flat list of its visible nodes. Adding a node costs about
its depth, however many there are, so a live tree is never rebuilt.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING

import orjson

from ..record.folding import Folding
from ..record.line_file import LineFile
from ..record.runs import Run
from ..record.schema import DAMAGE, TRACES, Span
from ..record.text_formats import span_line
from ..util.clock import epoch
from .late_prices import LatePrices
from .rows import Listed, RowFilter

if TYPE_CHECKING:
    from ..workspace.checkpoints.changes import Step
    from ..workspace.checkpoints.history import History


# A script that re-executes itself for ever nests for ever. Deeper nodes become siblings.
DEPTH_LIMIT = 64

_start = attrgetter("start")


@dataclass(slots=True, eq=False)
class Node:
    start: float
    """Siblings are in this order."""
    offset: int = 0
    parent: "Node | None" = None
    children: "list[Node] | tuple[()]" = ()
    below: int = 0
    """The rows under it when it is not folded."""
    folded: bool = False
    chores_of: str | None = None
    """An agent's span id, if the node is no span but holds that agent's housekeeping."""

    @property
    def rows(self) -> int:
        return 1 if self.folded else 1 + self.below

    @property
    def is_last(self) -> bool:
        return not self.parent or self.parent.children[-1:] == [self]

    def ancestry(self) -> list["Node"]:
        """Returns the nodes from the top level down to this one."""
        nodes: list[Node] = []
        node = self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


class SpanTree:
    def __init__(self) -> None:
        self.rows: list[Node] = []
        self._root = Node(0)

    def add(self, start: float, offset: int, parent: Node | None) -> Node:
        node = Node(start, offset)
        self.attach(node, parent)
        return node

    def attach(self, node: Node, parent: Node | None) -> None:
        """Puts a node, with all below it, under `parent` or at the top level."""
        node.parent = parent = parent.ancestry()[:DEPTH_LIMIT][-1] if parent else self._root
        parent.children = parent.children or []
        if parent.children and node.start < parent.children[-1].start:
            insort(parent.children, node, key=_start)
        else:
            parent.children.append(node)
        if _grow(parent, node.rows):
            at = self.number_of(node)
            self.rows[at:at] = (node, *_visible_under(node)) if node.children else (node,)

    def detach(self, node: Node) -> None:
        if (parent := node.parent) and parent.children:
            at = self.number_of(node)
            parent.children.remove(node)
            if _grow(parent, -node.rows):
                del self.rows[at : at + node.rows]

    def fold(self, node: Node, folded: bool) -> None:
        before, node.folded = node.rows, folded
        if _grow(node.parent, node.rows - before):
            at = self.number_of(node)
            self.rows[at + 1 : at + before] = _visible_under(node)

    def number_of(self, node: Node) -> int:
        """Returns the row number of a visible node."""
        number = -1
        while parent := node.parent:
            number += 1 + _rows_before(node, parent)
            node = parent
        return number


def _grow(node: Node | None, rows: int) -> bool:
    """Adds `rows` to the counts of `node` and its ancestors. Returns whether they are visible."""
    while node:
        node.below += rows
        if node.folded:
            return False
        node = node.parent
    return True


def _rows_before(node: Node, parent: Node) -> int:
    """Counts the rows of the node's earlier siblings, working from the nearer end."""
    siblings = parent.children
    if node.is_last:
        return parent.below - node.rows
    at = siblings.index(node, bisect_left(siblings, node.start, key=_start))
    if at < len(siblings) // 2:
        return sum(each.rows for each in siblings[:at])
    return parent.below - sum(each.rows for each in siblings[at:])


def _visible_under(node: Node) -> Iterator[Node]:
    for child in () if node.folded else node.children:
        yield child
        if child.children:
            yield from _visible_under(child)


class Spans(Listed[Node]):
    """The visible rows of the span tree, or with a filter the matching spans in one flat list.

    In the tree, each agent's housekeeping lies under one node, which is folded at first.
    """

    def __init__(self, run: Run, query: RowFilter, history: "History") -> None:
        self.steps: dict[str, list[Step]] = {}
        """The steps of each tool call that changed the workspace, by its span's id."""
        self._history = history
        self._stamp: object = None
        self.tree = SpanTree()
        super().__init__(self.tree.rows)
        self.start, self.end = inf, -inf
        """The time axis, in seconds since the epoch."""
        self._file = LineFile(run.folder / TRACES)
        self._query = query
        self._nodes: dict[str, Node] = {}
        self.folding = Folding(run.folder)
        self._chores: dict[str, Node] = {}
        self._prices = LatePrices(run)
        self._priced: dict[str, Span] = {}

    def span(self, node: Node) -> Span:
        span: Span = orjson.loads(self._file.lines(node.offset, node.offset))
        return self._priced.get(span["span_id"], span)

    def reveal(self, span_id: str) -> int | None:
        """Unfolds what hides a span, and returns its row's number."""
        if not (node := self._nodes.get(span_id)):
            return None
        for above in node.ancestry()[:-1]:
            self.tree.fold(above, False)
        return self.tree.number_of(node)

    def advance(self) -> bool:
        if not self._query and self.folding.advance():
            return True
        for id in self.folding.take_changed():
            with suppress(*DAMAGE):
                self._move(id)
        while self._prices.found:
            span = self._prices.found.popleft()
            self._priced[span["span_id"]] = span
        offset, data = self._file.newer()
        read = [*self._parsed(data, offset)]
        wanted = {*_matching([span for span, _, _ in read], self._query)}
        for index, (span, start, offset) in enumerate(read):
            try:
                if node := self._nodes.get(span["span_id"]):
                    node.offset = offset
                elif index in wanted:
                    parent = None if self._query else self._place_of(span)
                    self._nodes[span["span_id"]] = self.tree.add(start, offset, parent)
            except DAMAGE:
                pass
        return bool(data)

    def is_behind(self) -> bool:
        return bool(self._prices.waiting) or self._stamp != self._history.stamp()

    def fetch(self) -> None:
        """Fetches the steps, or else the prices, which take longer."""
        if (stamp := self._history.stamp()) == self._stamp:
            self._prices.look_up()
            return
        self._stamp = stamp
        steps: dict[str, list[Step]] = {}
        with suppress(OSError, *DAMAGE):  # The changes view tells what is wrong.
            for step in self._history.steps():
                for call in step.tool_calls if step.number else ():
                    steps.setdefault(call.span_id, []).append(step)
        self.steps = steps

    def matches(self, row: Node, query: RowFilter) -> bool:
        return not row.chores_of and bool(_matching([self.span(row)], query))

    def bookmark(self, number: int) -> Callable[[], int]:
        if number not in self.numbers:
            return lambda: number
        node = self[number]

        def find() -> int:
            shown = next((each for each in node.ancestry() if each.folded), node)
            return self.tree.number_of(shown) if shown.parent else number

        return find

    def close(self) -> None:
        self._file.close()
        self.folding.close()

    def _parsed(self, block: bytes, offset: int) -> Iterator[tuple[Span, float, int]]:
        """Yields each span with its start and offset, and widens the time axis to hold it."""
        for line in BytesIO(block):
            try:
                span: Span = orjson.loads(line)
                start = epoch(span["start"])
                self._prices.note(span)
                if start < self.start:
                    self.start = start
                if (end := start + (span["duration_ms"] or 0) / 1000) > self.end:
                    self.end = end
                yield span, start, offset
            except DAMAGE:  # `suppress` would add a twentieth to the time.
                pass
            offset += len(line)

    def _place_of(self, span: Span) -> Node | None:
        """Returns the node that a span belongs under: its parent's, or that of the housekeeping."""
        parent = self._nodes.get(above := span["parent_span_id"] or "")
        if not (parent and self.folding.hides(span["span_id"])) or self.folding.hides(above):
            return parent
        if above not in self._chores:
            self._chores[above] = Node(-inf, parent.offset, folded=True, chores_of=above)
            self.tree.attach(self._chores[above], parent)
        return self._chores[above]

    def _move(self, id: str) -> None:
        node = self._nodes.get(id)
        if node and (place := self._place_of(self.span(node))) is not (old := node.parent):
            self.tree.detach(node)
            self.tree.attach(node, place)
            if old and old.chores_of and not old.children:
                self.tree.detach(self._chores.pop(old.chores_of))
                old.parent = None


def _matching(spans: Sequence[Span], query: RowFilter) -> Sequence[int]:
    """Returns the indexes of the spans that match. One too damaged to be tested does not."""
    try:
        return query.select(
            len(spans),
            lambda: [span_line(span, live=True) for span in spans],
            lambda name: [span.get(name) for span in spans],
        )
    except DAMAGE:
        alone = enumerate(spans) if len(spans) > 1 else ()
        return [index for index, span in alone if _matching([span], query)]
