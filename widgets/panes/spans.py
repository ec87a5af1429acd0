"""Shows a run's spans as a tree, with each duration as a bar on one time axis."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, cast

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.record.runs import Run
from ...engine.record.schema import DAMAGE, Span
from ...engine.record.text_formats import agent_facts, is_blocked, span_subject
from ...engine.util.clock import duration
from ...engine.view.rows import RowFilter
from ...engine.view.span_rows import Node, Spans
from ..controls.pager import json_block, record_fields, section
from ..controls.viewport import ListEnd
from ..formatting import change_text, zone_text
from ..formatting.styled_text import MUTED, fit, plain, spread
from ..keys import key
from .base import RunPane

REQUEST = "network/request"
# The bars take a third of what is left beyond this width, which the labels need more.
LABEL_WIDTH, AXIS_LEAST = 40, 8
DURATION_WIDTH = 7
# Below this width, as beside another view, a level of the tree takes one cell and not two.
ROOMY = 90
HOUSEKEEPING = "What the agent did by itself, with no tool call. Space unfolds it."

_SHORT_NAMES = {
    REQUEST: "",
    "process/exec": "$ ",
    "user/exec": "crenel exec ",
    "model/call": "model ",
    "tool/call": "tool ",
    "mcp/call": "mcp ",
}
_COLOURS = {
    REQUEST: "green",
    "process/exec": "magenta",
    "user/exec": "magenta",
    "model/call": "cyan",
    "tool/call": "cyan",
    "mcp/call": "cyan",
}


class SpansPane(RunPane[Node]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("space", "fold", "Fold or unfold the span", "fold"),
        key("h,left", "fold(True)", "Fold the span, or go to its parent"),
        key("l,right", "fold(False)", "Unfold the span"),
        key("v", "inspect", "Show the span's attributes", "attributes"),
    ]

    noun = "span"
    fields = ("status", "zone")
    example = "text  !without  status:error"

    @dataclass
    class Chosen(Message):
        span: Span
        step: int | None
        """The step in which this tool call changed the workspace."""

    @property
    def _spans(self) -> Spans:
        """The list's rows, which have this type only while there are any."""
        return cast(Spans, self.list.rows)

    def rows_of(self, run: Run, query: RowFilter) -> Spans:
        # Imported late, like the rest of the checkpoint code: it would delay the first screen.
        from ...engine.workspace.checkpoints.history import History

        return Spans(run, query, History(run.id))

    def starts_at(self) -> ListEnd:
        return "tail" if self.live else "head"

    def nothing_yet(self) -> str:
        return "This run has recorded no spans."

    def heading(self, width: int) -> Sequence[Text]:
        if not self.list.rows.numbers:
            return ()
        start, end = self._axis()
        length = f" {duration((end - start) * 1000)}"
        axis = Text(f"├{length:─>{_axis_width(width) - 1}}", MUTED)
        return [_columns(Text("SPAN", MUTED), Text("TOOK", MUTED), axis, width)]

    def draw(self, row: Node, width: int) -> Sequence[Text]:
        if row.chores_of:
            summary = plain(f"housekeeping: {self._spans.folding.summary(row.chores_of)}", MUTED)
            return [fit(Text.assemble((_guides(row, width), MUTED), summary), width)]
        span = self._spans.span(row)
        start, end = self._axis()
        lasted = span["duration_ms"]
        took = Text("open", "cyan") if lasted is None else Text(duration(lasted))
        until = end if lasted is None else row.start + lasted / 1000
        scale = _axis_width(width) / max(end - start, 0.001)
        bar = _bar((row.start - start) * scale, (until - start) * scale, _axis_width(width))
        label = Text.assemble((_guides(row, width), MUTED), zone_text.tag(span), _label(span))
        if row.folded:
            label.append(f" (+{row.below:,})", MUTED)
        steps = self._spans.steps.get(span["span_id"])
        mark = change_text.span_mark(steps) if steps else Text()
        return [_columns(label, took, Text(bar, _colour(span)), width, mark)]

    def describe(self, row: Node) -> Sequence[Text]:
        if row.chores_of:
            return [Text(HOUSEKEEPING), plain(self._spans.folding.summary(row.chores_of), MUTED)]
        span = self._spans.span(row)
        about = {name: value for name, value in span.items() if name != "attributes"}
        attributes = json_block(span["attributes"]) if span["attributes"] else []
        return [_label(span), *record_fields(about), *section("Attributes", attributes)]

    async def go_to_span(self, span_id: str) -> None:
        self.close_details()
        self.set_filter("")
        await self.list.finish_reading()
        if self.list.rows.numbers and (number := self._spans.reveal(span_id)) is not None:
            self.list.go_to(number, centre=True)
            self.list.redraw()

    def action_open(self) -> None:
        with suppress(*DAMAGE):
            if (node := self.list.current) and node.chores_of:
                self.action_fold()
            elif node:
                span = self._spans.span(node)
                steps = self._spans.steps.get(span["span_id"])
                self.post_message(self.Chosen(span, steps[0].number if steps else None))

    def action_fold(self, folded: bool | None = None) -> None:
        if not (node := self.list.current):
            return
        if node.children and folded != node.folded:
            self._spans.tree.fold(node, not node.folded)
        elif folded:
            node = node.ancestry()[-2:][0]
        self.list.go_to(self._spans.tree.number_of(node))
        self.list.redraw()

    def _axis(self) -> tuple[float, float]:
        return self._spans.start, max(self._spans.end, time.time() if self.live else 0)


def _axis_width(width: int) -> int:
    return max(AXIS_LEAST, (width - LABEL_WIDTH) // 3)


def _columns(label: Text, took: Text, bar: Text, width: int, mark: Text | None = None) -> Text:
    room = width - _axis_width(width) - DURATION_WIDTH - 1
    label = spread(label, mark, room) if mark else label
    return Text.assemble(fit(label, room), fit(took, DURATION_WIDTH, right=True), " ", bar)


def _guides(node: Node, width: int) -> str:
    """Draws the tree's lines, without outer levels that would take the label's room."""
    *above, _ = node.ancestry()
    handle = ("▸" if node.folded else "▾") if node.children else "─" if above else " "
    level = 2 if width >= ROOMY else 1
    lines = "".join((" " if each.is_last else "│").ljust(level) for each in above[1:])
    if len(lines) > (room := max(width // 4, (width - LABEL_WIDTH) // 2)):
        lines = f"…{lines[len(lines) - room :]}"
    branch = ("└─" if node.is_last else "├─") if above else ""
    return f"{lines}{branch}{handle} "


def _label(span: Span) -> Text:
    """Returns a span's label, with a short name that leaves room for what it was about."""
    name, attributes = plain(span["name"]).plain, span["attributes"]
    mark = "BLOCK " if is_blocked(attributes) else "fail " if span["status"] == "error" else ""
    link = plain(f"{attributes['link']} ", MUTED) if "link" in attributes else ""
    kind = (_SHORT_NAMES.get(name, f"{name} "), _COLOURS.get(name, ""))
    facts = plain(", ".join(agent_facts(attributes)), MUTED)
    label = Text.assemble(
        (mark, "bold red"), link, kind, plain(span_subject(attributes)), " ", facts
    )
    label.rstrip()
    return label


def _colour(span: Span) -> str:
    if is_blocked(span["attributes"]) or span["status"] == "error":
        return "red"
    if span["attributes"].get("decision") == "approved" or span["duration_ms"] is None:
        return "cyan" if span["duration_ms"] is None else "yellow"
    return _COLOURS.get(span["name"], "blue")


def _bar(start: float, end: float, width: int) -> str:
    """Draws a duration as a bar of half cells, at least one of them."""
    first = max(0, min(int(start * 2), width * 2 - 1))
    last = max(first + 1, min(round(end * 2), width * 2))
    cells = ((first <= half < last, first <= half + 1 < last) for half in range(0, last, 2))
    return "".join(" ╺╸━"[2 * left + right] for left, right in cells)
