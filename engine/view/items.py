"""Defines the items of a conversation's outline. An item holds offsets, not text.

Each item that has children also has their totals, which a change updates at the cost of its depth.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import MappingProxyType
from typing import Literal, cast

from ..model.cost import Cost, total_cost

type ItemKind = Literal[
    "turn", "summary", "group", "thread",
    "prompt", "reply", "thinking", "note", "tool", "input", "result",
    "model", "command", "request", "refusal", "stop", "step",
]  # fmt: skip
"""A `turn` holds a prompt and all that follows it. A `summary` ends a turn or a subagent, and holds
what the agent's screen would not show. A `thread` holds a compaction, a background call or a
subagent of unknown origin, and a `group` siblings of one kind. A `stop` is a model call that the
budget refused."""

type Tally = Mapping[str, float]
"""Counts by name: the keys of a `Cost`, `open` model calls, `tools`, those that `failed` and
of these the `errors` by their own results, and what was `blocked` or `approved`."""

NOTHING: Tally = MappingProxyType({})
# Sorts after every timestamp.
LAST = "~"

time_of = attrgetter("at")


@dataclass(slots=True, eq=False)
class Item:
    kind: ItemKind
    at: str = ""
    """A timestamp. Siblings are in this order."""
    name: str = ""
    """What it is, if its kind does not say."""
    message: int | None = None
    """The offset of its message, in which it is the part with the index `part`."""
    part: int = 0
    span: int | None = None
    """The offset of its span's latest line."""
    event: int | None = None
    lines: int = 0
    """How many lines its text has."""
    related: "Item | None" = None
    """A failed model call's retry, a tool call's command, or what started a command or request."""
    parent: "Item | None" = None
    children: "Sequence[Item]" = ()
    own: Tally = NOTHING
    below: Tally = NOTHING
    """The sum of its descendants' `own`."""
    folded: bool | None = None
    """The person's choice, once they have made one."""

    def ancestors(self) -> Iterator["Item"]:
        item = self
        while item := item.parent:
            yield item

    def descendants(self) -> Iterator["Item"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    @property
    def result(self) -> "Item | None":
        """Returns a tool call's result, once it has one."""
        return next((each for each in self.children[-1:] if each.kind == "result"), None)

    def of_kind(self, kind: ItemKind) -> list["Item"]:
        """Returns its children of that kind, with those in their group."""
        groups = (each.children if each.kind == "group" else (each,) for each in self.children)
        return [each for group in groups if group and group[0].kind == kind for each in group]

    def count(self, name: str) -> int:
        return round(self.own.get(name, 0) + self.below.get(name, 0))

    def cost(self, live: bool) -> Cost:
        """Sums up its model calls. One that will never end is of unknown cost."""
        tally = defaultdict(int, self.below or self.own)
        for name in () if live else ("calls", "unknown_calls"):
            tally[name] += tally["open"]
        return total_cost([cast(Cost, tally)])

    def move_to(self, parent: "Item | None") -> None:
        """Makes it a child of `parent`, or takes it out of the tree."""
        if self.parent:
            siblings = cast("list[Item]", self.parent.children)
            # What moves has come lately, so it is looked for from the end.
            index = -1
            while siblings[index] is not self:
                index -= 1
            del siblings[index]
            self._count_above(-1)
        self.parent = parent
        if parent:
            siblings = parent.children = cast("list[Item]", parent.children or [])
            insort(siblings, self, key=time_of)
            self._count_above(1)

    def set_own(self, tally: Tally) -> None:
        self._add_above(self.own, -1)
        self.own = tally
        self._add_above(tally, 1)

    def _count_above(self, sign: int) -> None:
        if self.own:
            self._add_above(self.own, sign)
        if self.below:
            self._add_above(self.below, sign)

    def _add_above(self, tally: Tally, sign: int) -> None:
        item, amounts = self.parent, tally.items()
        while amounts and item:
            totals = cast("dict[str, float]", item.below or {})
            for name, amount in amounts:
                totals[name] = totals.get(name, 0) + sign * amount
            item.below, item = totals, item.parent
