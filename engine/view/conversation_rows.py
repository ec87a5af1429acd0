"""Gives a conversation's outline as rows: one for each item in sight, or each line of its text."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from math import inf
from typing import NamedTuple

from ..record.schema import DAMAGE
from ..record.text_formats import span_line
from ..transcript.transcript import ToolUse
from ..transcript.wording import input_text
from .conversation import PARSED, Conversation
from .diff import DiffText
from .items import Item
from .rows import RowFilter, Rows

# A group of up to this many is listed without a row of its own.
FEW = 5
# The rows that a long text has while it is folded. The last says how many lines are hidden.
FOLDED_ROWS = {"prompt": 8, "result": 8, "input": 40}
# How many items are tested against a filter in a few milliseconds.
FILTER_STEP = 200
# Seconds of reading after which what was said is shown, though its spans are still to come. Drawing
# it twice would make a run that is read sooner than that a third slower to open.
PATIENCE = 0.4


class ItemRow(NamedTuple):
    item: Item
    line: int
    """The line of its text, from 0, or -1 for its heading."""
    depth: int


class ConversationRows(Rows[ItemRow]):
    """With a filter, lists the items that match, under those that hold them."""

    search_step = 20

    def __init__(self, conversation: Conversation, query: RowFilter, live: Callable[[], bool]):
        self.conversation, self._query, self._live = conversation, query, live
        self.lines = lru_cache(PARSED)(self._lines)
        self._shown: list[tuple[Item, int]] = []
        self._starts = [0]
        self._start_of: dict[Item, int] = {}
        self._matching: set[Item] = set()
        self._holding: set[Item] = set()
        """What holds an item that matches the filter."""
        self._tested = 0
        self._laid_out: object = None
        self._due = time.monotonic() + PATIENCE

    @property
    def numbers(self) -> range:
        return range(self._starts[-1])

    def __getitem__(self, number: int) -> ItemRow:
        index = bisect_right(self._starts, number) - 1
        item, depth = self._shown[index]
        return ItemRow(item, number - self._starts[index] - _has_heading(item), depth)

    def advance(self) -> bool:
        conversation = self.conversation
        more = conversation.advance() or self._filter()
        is_due = not more or (conversation.has_read_messages and time.monotonic() > self._due)
        if is_due:
            self._due = inf
        if is_due and self._laid_out != (now := (len(conversation.changed), self._live())):
            self._laid_out = now
            self._lay_out()
        return more

    def is_behind(self) -> bool:
        return bool(self.conversation.prices.waiting)

    def fetch(self) -> None:
        self.conversation.prices.look_up()

    def bookmark(self, number: int) -> Callable[[], int]:
        if number not in self.numbers:
            return lambda: number
        item, starts = self[number].item, self._starts
        below = number - self._start_of[item]
        return lambda: (
            number
            if self._starts is starts
            else self.number_of(item) + below * (item in self._start_of)
        )

    def number_of(self, item: Item) -> int:
        """Returns the item's first row, or else that of the nearest one that holds it."""
        starts = (self._start_of.get(each) for each in (item, *item.ancestors()))
        return next((start for start in starts if start is not None), 0)

    def end_of(self, item: Item) -> int:
        """Returns the number of the row after the item and all that is shown under it."""
        index = bisect_right(self._starts, self.number_of(item))
        while index < len(self._shown) and item in self._shown[index][0].ancestors():
            index += 1
        return self._starts[index]

    def holder_of(self, item: Item) -> Item | None:
        """Returns the nearest item above this one that has a row."""
        return next((each for each in item.ancestors() if not _is_bare(each)), None)

    def matches(self, row: ItemRow, query: RowFilter) -> bool:
        """Tests the row, and all that is folded away under it."""
        if any(self._matches(each, query) for each in self._hidden(row)):
            return True
        if row.line < 0:
            return query.matches(self._heading(row.item), self._facets(row.item))
        lines = self.lines(row.item)
        lines = lines[row.line :] if self.is_cut(row) else [lines[row.line]]
        return query.matches("\n".join(map(_text, lines)), self._facets(row.item))

    def hides(self, row: ItemRow, query: RowFilter) -> bool:
        """Returns whether the row matches only by something that is folded away."""
        if row.line >= 0:
            return self.is_cut(row)
        shown = query.matches(self._heading(row.item), self._facets(row.item))
        return self.is_folded(row.item) and not shown

    def can_fold(self, item: Item) -> bool:
        if item.kind in FOLDED_ROWS:
            return self._count_lines(item) > FOLDED_ROWS[item.kind]
        return _has_heading(item) and bool(item.children or item.lines)

    def is_folded(self, item: Item) -> bool:
        if item.folded is not None or item.kind == "reply":
            return bool(item.folded)
        if self._query:
            return item not in self._holding and not (item.lines and item in self._matching)
        # A subagent is in sight while it works.
        is_working = item.kind == "tool" and self._live() and not item.result
        return not (is_working and self.conversation.has_subagent(item))

    def is_cut(self, row: ItemRow) -> bool:
        """Returns whether this row stands for all the rest of a folded text."""
        item = row.item
        is_last = row.line + 1 == FOLDED_ROWS.get(item.kind)
        return is_last and self.can_fold(item) and self.is_folded(item)

    def fold(self, item: Item, folded: bool) -> None:
        item.folded = folded
        self._lay_out()

    def _lines(self, item: Item) -> list[DiffText]:
        """Returns the lines of an item's text, or of a tool call's input."""
        if item.kind != "input":
            return [*self.conversation.text(item).split("\n")] if item.lines else []
        return [*_input_lines(tool)] if (tool := self.conversation.tool(item)) else []

    def _count_lines(self, item: Item) -> int:
        if item.kind == "input" and not item.lines:
            with suppress(*DAMAGE):
                item.lines = len(self.lines(item))
        return item.lines

    def _lay_out(self) -> None:
        self._shown, self._starts, self._start_of = [], [0], {}
        if not self.conversation.is_empty:
            self._list(self.conversation.root, 0)

    def _list(self, parent: Item, depth: int) -> None:
        for item in parent.children:
            if self._query and item not in self._matching and item not in self._holding:
                continue
            if item.kind == "input" and self.conversation.has_subagent(parent):
                continue  # The subagent's prompt says the same.
            if item.kind == "request" and item.span is None:
                continue  # Only its MCP call is recorded so far.
            if _is_bare(item):
                self._start_of[item] = self._starts[-1]
                self._list(item, depth)
                continue
            folded, lines = self.is_folded(item), self._count_lines(item)
            lines = min(lines, FOLDED_ROWS.get(item.kind, 0)) if folded else lines
            if rows := lines + _has_heading(item):
                self._shown.append((item, depth))
                self._start_of[item] = self._starts[-1]
                self._starts.append(self._starts[-1] + rows)
            if not folded:
                self._list(item, depth + 1)

    def _filter(self) -> bool:
        """Tests some of the items that have changed. Returns whether there were any."""
        fresh = self.conversation.changed[self._tested : self._tested + FILTER_STEP]
        self._tested += len(fresh)
        for item in fresh if self._query else ():
            # A result changes the state of its call.
            for each in (item, item.parent) if item.kind == "result" and item.parent else (item,):
                if self._matches(each, self._query):
                    self._matching.add(each)
                    self._holding.update(each.ancestors())
                else:
                    self._matching.discard(each)
        return bool(self._query and fresh)

    def _hidden(self, row: ItemRow) -> Iterator[Item]:
        if row.line < 0 and self.is_folded(row.item):
            yield row.item
            yield from row.item.descendants()

    def _matches(self, item: Item, query: RowFilter) -> bool:
        try:
            text = "\n".join([self._heading(item), *map(_text, self.lines(item))])
            return bool(text) and query.matches(text, self._facets(item))
        except DAMAGE:
            return False

    def _heading(self, item: Item) -> str:
        """Returns the words by which a filter knows an item, apart from its text."""
        conversation = self.conversation
        if item.event is not None:
            event = conversation.event(item)
            files = conversation.files.get(event["data"].get("step", 0), ())
            return " ".join([event["msg"], *(path for _, path in files)])
        if item.kind == "tool" and (tool := conversation.tool(item)):
            return tool.label
        span = conversation.span(item)
        return span_line(span, self._live()) if span else item.name * (item.kind != "group")

    def _facets(self, item: Item) -> dict[str, object]:
        span = self.conversation.span(item)
        is_blocked = item.own.get("blocked") or item.kind == "stop"
        failed = item.own.get("failed") or (span and span["status"] == "error")
        status = "blocked" if is_blocked else "failed" if failed else "ok"
        return {"kind": item.kind, "status": status}


def _is_bare(item: Item) -> bool:
    """Returns whether an item's children are listed in its place."""
    return item.kind == "turn" or (item.kind == "group" and len(item.children) <= FEW)


def _has_heading(item: Item) -> bool:
    return item.kind not in ("reply", *FOLDED_ROWS)


def _text(line: DiffText) -> str:
    return line or "" if line is None or isinstance(line, str) else line.text


def _input_lines(tool: ToolUse) -> Iterator[DiffText]:
    """Yields a call's edits, and the lines of its input that neither they nor its label show."""
    for edit in tool.edits:
        yield from [f"{edit.verb} {edit.path}"] * (len(tool.edits) > 1 or not edit.lines)
        yield from edit.lines
    if not tool.is_only_edits:
        lines = input_text(tool.call).split("\n")
        # The label has a line of the input if it ends as that line does, after the field's name.
        said = tool.label.partition(": ")[2]
        yield from (line for line in lines if said not in (line, line.partition(": ")[2]))
