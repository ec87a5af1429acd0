"""Shows all runs: as cards in a side bar, or as a table where there is room."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.model.cost import cost_sentence, cost_text
from ...engine.record.runs import Run
from ...engine.view.rows import RowFilter
from ...engine.view.run_registry import RunRegistry, RunRows
from ..controls.pager import record_fields
from ..formatting import run_text
from ..formatting.styled_text import MUTED, fit, joined, plain, spread
from ..keys import key
from .base import NO_RUNS, Pane

# From this width on, a run is one line of a table.
TABLE = 60
# Enough for `≥$12.34 sub`.
COST_WIDTH = 11


class RunsPane(Pane[Run]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("o", "screen.start", "Start a run in this folder", "new"),
        key("x", "screen.act('stop')", "Stop the run", "stop"),
        key("e", "screen.act('export')", "Export the run: a signed bundle, or HAR", "export"),
        key("X", "screen.act('destroy')", "Remove the run and its record", "destroy"),
        key("v", "inspect", "Show the run's details", "details"),
    ]

    noun = "run"
    fields = ("state",)
    example = "name, id or command  state:running"

    class Selected(Message):
        """The cursor may be on another run."""

    class Chosen(Message):
        """The person wants to see the run under the cursor."""

    def __init__(self, id: str, registry: RunRegistry) -> None:
        super().__init__(id)
        self._registry = registry

    def open_rows(self, query: RowFilter) -> RunRows:
        return RunRows(self._registry, query)

    def starts_at(self) -> None:
        return None

    def empty(self) -> str:
        return NO_RUNS if self.size.width >= TABLE else "No runs yet.\no starts one."

    def select(self, run_id: str) -> None:
        self.set_filter("")
        self.list.read()
        ids = [self.list.rows[number].id for number in self.list.rows.numbers]
        if run_id in ids:
            self.list.go_to(ids.index(run_id), centre=True)

    def heading(self, width: int) -> Sequence[Text]:
        if width < TABLE or not self.list.rows.numbers:
            return ()
        names = ("STATE", "RUN", "AGE", "REQS", "BLOCK", "WAIT", "COST", "COMMAND")
        return [self._columns([Text(name, MUTED) for name in names], width)]

    def draw(self, row: Run, width: int) -> Sequence[Text]:
        state, age = run_text.state(row), Text(run_text.age(row), MUTED)
        name, command = plain(run_text.name(row), "bold"), run_text.command(row)
        known = run_text.counts(row, self._registry.statuses.get(row.id))
        cost = Text(cost_text(spent) if (spent := self._registry.cost(row)) else "")
        if width >= TABLE:
            numbers = [
                Text(f"{count:,}" if known else "", style if count else MUTED)
                for count, style in zip(known or (0, 0, 0), ("", "red", "yellow"), strict=True)
            ]
            return [self._columns([state, name, age, *numbers, cost, command], width)]
        requests, blocked, waiting = known or (0, 0, 0)
        tally = joined(
            [
                (f"{requests:,} req", MUTED) if requests else None,
                (f"{blocked:,} blk", "red") if blocked else None,
            ],
            " ",
        )
        command.stylize(MUTED)
        last = Text.assemble("  ", command)
        if waiting:
            state = Text(f"◆ {waiting:,} waiting", "bold yellow")
        return [
            spread(Text.assemble(state[:2], name), age, width),
            spread(Text.assemble("  ", state[2:]), tally, width),
            spread(last, cost, width) if cost else fit(last, width),
        ]

    def describe(self, row: Run) -> Sequence[Text]:
        about = {**row.metadata, "command": run_text.command(row).plain, "record": row.folder}
        tally = run_text.tally(row, self._registry.statuses.get(row.id))
        about |= {"state": row.state, "counts": tally.plain or None}
        if cost := self._registry.cost(row):
            about["cost"] = cost_sentence(cost)
        return record_fields({name: value for name, value in about.items() if name != "format"})

    def text_to_copy(self, row: Run) -> str:
        return row.id

    def on_row_list_moved(self) -> None:
        self.post_message(self.Selected())

    def action_open(self) -> None:
        self.post_message(self.Chosen())

    def _columns(self, cells: Sequence[Text], width: int) -> Text:
        state, name, age, *numbers, cost, command = cells
        left = [fit(state, 10), fit(name, width // 6), fit(age, 8, right=True)]
        left += [fit(number, max(5, len(number)), right=True) for number in numbers]
        if self._registry.has_costs:
            left.append(fit(cost, max(COST_WIDTH, len(cost)), right=True))
        return fit(Text(" ").join([*left, Text(), command]), width)
