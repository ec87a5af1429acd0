"""Shows the right half of the Changes pane: the diff of the row under the list's cursor."""

from collections.abc import Sequence
from typing import ClassVar, cast

from rich.text import Text
from textual.binding import BindingType

from ...engine.view.diff import DiffRow, DiffRows, DiffText, changed_words
from ...engine.view.rows import RowFilter
from ...engine.view.steps import Note, StepRow
from .. import keys
from ..controls.pager import TEXT_LIMIT, text_block
from ..controls.row_list import RowList
from ..formatting import change_text
from ..formatting.styled_text import MUTED, ROW_LIMIT, fit, fold, hang, plain
from .base import Pane

# A diff that is not ready after this long gives way to "Reading…". A quicker one does not flicker.
PATIENCE_SECONDS = 0.1
# Above the diff, the tool calls take at most this many lines, in a pane of at least this height.
CALL_LINES, CALLS_FROM = 2, 12
# From this width on, a line has its number on both sides.
BOTH_NUMBERS = 70


class DiffPane(Pane[DiffRow]):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.DIFF]

    noun = "line"
    fields = ("line",)
    example = "text  !without  line:added  line:removed"

    def __init__(self, steps: RowList[StepRow]) -> None:
        super().__init__("diff")
        self._steps = steps
        self._wanted: StepRow | None = None
        self.list.shows_cursor_unfocused = False
        self.list.rows = DiffRows(None, RowFilter())

    @property
    def rows(self) -> DiffRows:
        return cast(DiffRows, self.list.rows)

    @property
    def row_at_cursor(self) -> StepRow | None:
        """Returns the file or note whose lines the cursor is in, as a row of the list."""
        subject, current = self.rows.diff.subject, self.list.current
        if subject and subject == self._wanted and current and current.entry:
            return StepRow(subject.group, current.entry)
        return None

    def show(self, row: StepRow | None) -> None:
        if row == self._wanted:
            return
        if (row and row.key) != (self._wanted and self._wanted.key):
            self.close_details()
            self.list.viewport.stuck = None
        self._wanted = self.rows.wanted = row
        if not row:
            self.rows.clear()
            self.list.redraw()
        self.list.wake()
        self.set_timer(PATIENCE_SECONDS, lambda: self._stop_waiting(row))

    def open_rows(self, query: RowFilter) -> DiffRows:
        return DiffRows(self._wanted, query)

    def starts_at(self) -> None:
        return None

    def empty(self) -> str:
        return "No file's content changed." if self._wanted else ""

    def heading(self, width: int) -> Sequence[Text]:
        if not self._wanted:
            return ()
        title, *calls = change_text.group_heading(self._wanted.group)
        calls = calls if self.size.height >= CALLS_FROM else []
        lines = [line for call in calls[:CALL_LINES] for line in fold(call, max(width, 2))]
        if len(lines) > CALL_LINES or len(calls) > CALL_LINES:
            lines[CALL_LINES - 1 :] = [lines[CALL_LINES - 1] + "…"]
        if self.filter_text:
            lines.append(plain(f"Only the lines that match {self.filter_text}", "yellow"))
        return [*(fit(line, width) for line in (title, *lines)), self._rule(width)]

    def draw(self, row: DiffRow, width: int) -> Sequence[Text]:
        line = row.line
        if line is None or isinstance(line, str):
            said = [plain(line, MUTED)] if line is not None else self.describe(row)
            return [piece for each in said for piece in hang(each, width)]
        shown = line._replace(data=line.data[:ROW_LIMIT]).text
        text = Text(shown[:ROW_LIMIT], change_text.LINE_COLOURS.get(line.kind, ""))
        if not line.sign:
            return [fit(text, width)]
        for start, end in (
            () if self.filter_text else changed_words(self.rows.diff.lines, row.number)
        ):
            text.stylize("reverse", start, end)
        numbers = [line.old_number, line.new_number]
        if width < BOTH_NUMBERS:
            numbers = [line.new_number or line.old_number]
        gutter = "".join(f"{number or '':>{self.rows.diff.digits}} " for number in numbers)
        sign = line.sign.decode(), text.style
        first, *rest = fold(text, max(width - len(gutter) - 1, 2))
        room = max(self.list.size.height - 1, 1)
        if len(rest) > room or max(len(line.data), len(shown)) > ROW_LIMIT:
            rest = [*rest[: room - 1], Text("… Enter shows more", MUTED)]
        wrapped = (Text.assemble(" " * len(gutter), ("↳", MUTED), piece) for piece in rest)
        return [Text.assemble((gutter, MUTED), sign, first), *wrapped]

    def describe(self, row: DiffRow) -> Sequence[Text]:
        if row.line is None:
            return change_text.entry_heading(row.entry) if row.entry else ()
        if isinstance(row.line, str):
            return [plain(row.line)]
        lines = text_block(row.line.data[:TEXT_LIMIT].decode(errors="backslashreplace"))
        more = len(row.line.data) - TEXT_LIMIT
        return [*lines, Text(f"… and {more:,} more bytes", MUTED)] if more > 0 else lines

    def text_to_copy(self, row: DiffRow) -> str:
        """Returns a line's text, or a heading with all the lines under it and their signs."""
        first, *rest = self.rows.under(row.number)
        top = self.describe(row)[0].plain if first is None else _text(first, signed=False)
        return "\n".join([top, *(_text(line, signed=True) for line in rest if line)])

    def go_to_hunk(self, direction: int) -> None:
        if (number := self.rows.next_hunk(self.list.viewport.cursor, direction)) is not None:
            self.list.viewport.top = number
            self.list.go_to(number)

    def action_back(self) -> None:
        if self.search_text or self.filter_text:
            super().action_back()
        else:
            self.action_leave()

    def action_leave(self) -> None:
        self.screen.set_focus(self._steps)

    def _rule(self, width: int) -> Text:
        shown = self.list.lay_out()
        top = self.rows[shown[0][0]] if shown else None
        entry = top.entry if top and top.line is not None else None
        return change_text.rule(None if isinstance(entry, Note) else entry, width)

    def _stop_waiting(self, row: StepRow | None) -> None:
        subject = self.rows.diff.subject
        if row == self._wanted and subject and subject.key != (row and row.key):
            self.rows.clear()
            self.list.redraw()


def _text(line: DiffText, *, signed: bool) -> str:
    if line is None or isinstance(line, str):
        return line or ""
    return (line.sign.decode() if signed else "") + line.text
