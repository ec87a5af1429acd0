"""Tells which paths of a tree take no changes from the other end."""

from collections.abc import Callable

from . import index
from .index import TreeIndex


class PathGuard:
    def __init__(self, fold: Callable[[bytes], bytes] = bytes) -> None:
        """`fold` maps all spellings that the disk takes for one path to the same bytes."""
        self.fold = fold
        self._sets: dict[TreeIndex, tuple[set[bytes], set[bytes], int]] = {}

    def covers(self, tree: TreeIndex, path: bytes) -> bool:
        """Says whether a path is guarded, or lies in a guarded folder."""
        if not tree.unwritten:
            return False
        guarded, _, longest = self._of(tree)
        return not guarded.isdisjoint(index.ancestors(self.fold(path)[: longest + 1]))

    def lies_below(self, tree: TreeIndex, path: bytes) -> bool:
        """Says whether a guarded path is at or below this one."""
        return self.fold(path) in self._of(tree)[1]

    def _of(self, tree: TreeIndex) -> tuple[set[bytes], set[bytes], int]:
        if tree not in self._sets:
            guarded = set(map(self.fold, tree.unwritten))
            above = {each for path in guarded for each in index.ancestors(path)}
            self._sets[tree] = guarded, above, max(map(len, guarded), default=0)
        return self._sets[tree]
