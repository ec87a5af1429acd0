"""Shows the fleet view: all runs, one line each."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.model.cost import cost_sentence
from ...engine.record.runs import Run
from ...engine.view.fleet_rows import FleetRows
from ...engine.view.rows import RowFilter
from ...engine.view.run_registry import RunRegistry
from ..controls.list_line import MARGINS
from ..controls.pager import record_fields
from ..formatting import fleet_text, run_text
from ..formatting.fleet_text import FleetLine, Widths
from ..keys import key
from .base import NO_RUNS, Pane

# The columns suit a page of this many runs, and those on either side that can be on screen with it.
PAGE = 50


class RunsPane(Pane[Run]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("o", "screen.start(False)", "Start a run in this folder", "new"),
        key("space", "screen.peek", "Show its live screen, or go back", "screen"),
        key("x", "screen.act('stop')", "Stop the run", "stop"),
        key("e", "screen.act('export')", "Export the run: a signed bundle, or HAR", "export"),
        key("X", "screen.act('destroy')", "Remove the run and its record", "destroy"),
        key("v", "inspect", "Show the run's details", "details"),
    ]

    noun = "run"
    fields = ("state", "project")
    example = "name, task or branch  state:waiting  project:shop"
    headed_from = 2

    class Selected(Message):
        """The cursor may be on another run."""

    class Chosen(Message):
        """The person wants to see the run under the cursor."""

    def __init__(self, id: str, registry: RunRegistry) -> None:
        super().__init__(id)
        self._registry = registry
        self._lines: list[FleetLine] = []
        self._widths: Widths = ()
        self._page = 0
        self._shown: object = None

    def open_rows(self, query: RowFilter) -> FleetRows:
        return FleetRows(self._registry, query)

    def starts_at(self) -> None:
        return None

    def empty(self) -> str:
        return NO_RUNS

    def select(self, run_id: str) -> None:
        self.set_filter("")
        self.list.read()
        ids = [self.list.rows[number].id for number in self.list.rows.numbers]
        if run_id in ids:
            self.list.go_to(ids.index(run_id), centre=True)

    @property
    def active(self) -> int:
        """Counts the runs that are live or need the user, among those near the cursor."""
        return sum(not line.state.is_over for line in self._lines)

    def update(self) -> None:
        """Takes in the registry's changes, and repaints only if they show."""
        top = self.list.viewport.top
        self.list.read()
        self.list.viewport.top = top and self.list.viewport.top  # A new run is not scrolled away.
        self._measure()
        start = self.list.viewport.top - self._span().start
        on_screen = self._lines[max(0, start) : start + self.list.size.height + 1]
        shown = on_screen, self._widths, self.list.rows.numbers, self.list.viewport.cursor
        if shown != self._shown:
            self._shown = shown
            self.list.redraw()

    def reload(self) -> None:
        super().reload()
        self.update()

    def heading(self, width: int) -> Sequence[Text]:
        return [fleet_text.heading(self._widths)] if self.list.rows.numbers else ()

    def draw(self, row: Run, width: int) -> Sequence[Text]:
        return [fleet_text.row(fleet_text.line_of(row, self._registry, width), self._widths)]

    def on_resize(self) -> None:
        self.update()

    def describe(self, row: Run) -> Sequence[Text]:
        about = {**row.metadata, "command": run_text.command(row).plain, "record": row.folder}
        tally = run_text.tally(row, self._registry.statuses.get(row.id))
        about |= {"state": row.state, "counts": tally.plain or None}
        overview = self._registry.overview(row)
        texts = {"task": overview.task, "branch": overview.branch}
        texts |= {"last action": overview.action, "last said": overview.said}
        about = {name: text for name, text in texts.items() if text} | about
        if cost := self._registry.cost(row):
            about["cost"] = cost_sentence(cost)
        return record_fields({name: value for name, value in about.items() if name != "format"})

    def text_to_copy(self, row: Run) -> str:
        return row.id

    def on_row_list_moved(self) -> None:
        if self.list.viewport.cursor // PAGE != self._page:
            self.update()
        self.post_message(self.Selected())

    def action_open(self) -> None:
        self.post_message(self.Chosen())

    def _span(self) -> range:
        return self.list.rows.numbers[
            max(0, self._page - 1) * PAGE : (self._page + 2) * PAGE
        ] or range(0)

    def _measure(self) -> None:
        width, self._page = self.size.width - MARGINS, self.list.viewport.cursor // PAGE
        rows = (self.list.rows[number] for number in self._span())
        self._lines = [fleet_text.line_of(run, self._registry, width) for run in rows]
        self._widths = fleet_text.column_widths(self._lines, width)
