"""Keeps a tree that can be folded as the flat list of its visible nodes.

Adding a node costs about its depth, however many there are, so a live tree is never rebuilt.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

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


class Tree:
    def __init__(self) -> None:
        self.rows: list[Node] = []
        self._root = Node(0)

    def add(self, start: float, offset: int, parent: Node | None) -> Node:
        parent = parent.ancestry()[:DEPTH_LIMIT][-1] if parent else self._root
        node = Node(start, offset, parent)
        parent.children = parent.children or []
        insort(parent.children, node, key=_start)
        if _grow(parent, 1):
            self.rows.insert(self.number_of(node), node)
        return node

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
