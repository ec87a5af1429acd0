"""Shows a run's output, events and requests, apart or on one timeline."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from ...engine.control.messages import Status
from ...engine.record.line_file import BLOCK_SIZE
from ...engine.record.runs import Run
from ...engine.record.schema import EVENTS, LOGS, NETWORK
from ...engine.view.lines import Line, LineIndex
from ...engine.view.rows import RowFilter
from ..formatting import log_text
from ..keys import key
from .base import RunPane

# Within one millisecond, a response comes before the output that it leads to.
VIEWS = {"timeline": (NETWORK, LOGS, EVENTS), "console": (LOGS,), "activity": (NETWORK, EVENTS)}
SHIFT_COLUMNS = 20

# The alternate screen, synchronised repaints, or mouse or focus reports, as JSON stores them.
# Claude Code repaints on the main screen, and may ask for the last only.
_FULL_SCREEN = re.compile(rb"\\u001b\[\?(?:1049|2026|100[0-4])h")


def is_full_screen(run: Run) -> bool:
    with suppress(OSError), (run.folder / LOGS).open("rb") as file:
        return bool(_FULL_SCREEN.search(file.read(BLOCK_SIZE)))
    return False


class LogsPane(RunPane[Line]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("v", "next_view", "Switch between timeline, console and activity", "view"),
        key("W", "wrap", "Wrap long lines, or cut them", "wrap"),
        key("l,right", "shift(1)", "Scroll right"),
        key("h,left", "shift(-1)", "Scroll left"),
    ]

    noun = "line"
    fields = ("stream", "level", "category", "source")
    example = "text  !without  stream:stderr  level:warn  category:net"
    view = "timeline"
    _view_chosen = False

    def follow(self, run: Run | None, status: Status | None) -> None:
        """Shows the run, by default without a full-screen program's unreadable repaints."""
        before = self.view
        if run and not self._view_chosen:
            self.view = "activity" if is_full_screen(run) else "timeline"
        super().follow(run, status)
        if self.view != before:
            self.reload()

    def rows_of(self, run: Run, query: RowFilter) -> LineIndex:
        queries = dict.fromkeys(VIEWS[self.view], query)
        if self.view == "timeline" and not query:
            # One build starts thousands of commands, which would bury its output.
            queries[EVENTS] = query.excluding("event", log_text.LAUNCH)
        if NETWORK in queries:
            # A denial's event says all that its request would, and how to lift it.
            queries[NETWORK] = query.excluding("decision", "denied")
        return LineIndex(run.folder, queries)

    def draw(self, row: Line, width: int) -> Sequence[Text]:
        return log_text.rows(row, width)

    def describe(self, row: Line) -> Sequence[Text]:
        return log_text.details(row)

    def text_to_copy(self, row: Line) -> str:
        return log_text.text_to_copy(row)

    def nothing_yet(self) -> str:
        if self.view == "console":
            return "The command has printed nothing.\nv shows its events and requests."
        return "Nothing is recorded yet." if self.live else "This run recorded nothing here."

    def mode(self) -> list[str]:
        return [self.view, *super().mode()]

    async def go_to_time(self, stamp: str) -> None:
        self.close_details()
        self.set_filter("")
        await self.list.finish_reading()
        if isinstance(rows := self.list.rows, LineIndex):
            self.list.go_to(rows.first_from(stamp), centre=True)

    def show_view(self, view: str) -> None:
        self.view, self._view_chosen = view, True
        self.reload()

    def action_next_view(self) -> None:
        names = list(VIEWS)
        self.show_view(names[(names.index(self.view) + 1) % len(names)])

    def action_wrap(self) -> None:
        self.list.wrap, self.list.shift = not self.list.wrap, 0
        self.list.redraw()

    def action_shift(self, direction: int) -> None:
        if not self.list.wrap:
            self.list.shift = max(0, self.list.shift + direction * SHIFT_COLUMNS)
            self.list.refresh()
