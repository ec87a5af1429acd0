"""Lays runs out as a table with one line each, whose columns give way as it gets narrower."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.text import Text

from ...engine.model.cost import cost_text
from ...engine.record.runs import Run
from ...engine.view.run_registry import RunRegistry
from . import run_text, zone_text
from .change_text import line_counts
from .styled_text import MUTED, fit, plain

GAP = 2
# Below this width a state has its short words.
ROOMY = 100
# A live run keeps room for its longest state, short or whole, so that the columns stay in place.
STATE_WIDTHS = (15, 20)
# Several screens of lines.
CACHED_LINES = 512


class FleetLine(NamedTuple):
    """Holds all that a run's line shows, so that an equal one need not be drawn again."""

    name: str
    project: str
    branch: str
    task: str
    state: run_text.StateLabel
    lasted: str
    action: str
    is_said: bool
    """Whether `action` is what the agent said last, and not what it did."""
    blocked: int
    added: int
    removed: int
    cost: str


class Column(NamedTuple):
    heading: str
    rank: int
    """Columns get room in this order, until one does not fit."""
    least: int | None = None
    """How far its text may be cut. A column without this is shown whole or not at all."""
    most: int = 200
    is_number: bool = False
    is_changing: bool = False
    """Whether its text changes so often that it takes what room is left, whatever its length."""


COLUMNS = (
    Column("RUN", 0, least=15, most=26),
    Column("PROJECT", 6, least=14, most=32),
    Column("TASK", 4, least=16, most=60),
    Column("STATE", 1),
    Column("FOR", 5, is_number=True),
    Column("LAST ACTION", 7, least=16, is_changing=True),
    Column("BLOCKED", 8, is_number=True),
    Column("LINES", 2, is_number=True),
    Column("COST", 3, is_number=True),
)

type Widths = tuple[int, ...]
"""One for each of `COLUMNS`, and 0 for one that is left out."""


def line_of(run: Run, registry: RunRegistry, width: int) -> FleetLine:
    about, cost = registry.overview(run), registry.cost(run)
    counts = run_text.counts(run, registry.statuses.get(run.id))
    is_said = bool(about.said) and about.state not in ("working", "approval")
    state = run_text.state(run, about, short=width < ROOMY)
    reserved = STATE_WIDTHS[width >= ROOMY] if run.state == "running" else 0
    if fault := zone_text.fault(registry.statuses.get(run.id)):
        style = state.style if about.needs_you else "red"
        state = state._replace(words=f"{state.words} {fault}", style=style)
    name = run_text.name(run)
    if run.id in registry.resumed:  # The name now means the later run.
        name = f"{run.short_id} {name}"
        if state.is_over and not about.outcome:
            state = state._replace(words="resumed")
    return FleetLine(
        name,
        about.project,
        about.branch,
        about.task or run_text.command(run).plain,
        state._replace(words=state.words.ljust(reserved)),
        run_text.since(about),
        about.said if is_said else about.action,
        is_said,
        counts[1] if counts else 0,
        about.added,
        about.removed,
        cost_text(cost) if cost else "",
    )


def column_widths(lines: Sequence[FleetLine], width: int) -> Widths:
    """Shares the width out. A column in which no line has anything gets none."""
    longest = [max(each) for each in zip(*map(_lengths, lines), strict=True)] or [0] * len(COLUMNS)
    wanted = [
        length and min(max(length, len(column.heading), width * column.is_changing), column.most)
        for column, length in zip(COLUMNS, longest, strict=True)
    ]
    widths, room = [0] * len(COLUMNS), width + GAP
    for at, column in sorted(enumerate(COLUMNS), key=lambda each: each[1].rank):
        least = min(wanted[at], column.least or wanted[at])
        if least + GAP > room:
            break
        if least:
            widths[at] = least
            room -= least + GAP
    while room > 0 and (cut := [at for at, given in enumerate(widths) if 0 < given < wanted[at]]):
        widths[min(cut, key=widths.__getitem__)] += 1
        room -= 1
    return tuple(widths)


def heading(widths: Widths) -> Text:
    names = [Text(column.heading, MUTED) for column in COLUMNS]
    return _in_columns([Text.assemble("  ", names[0]), *names[1:]], widths)


@lru_cache(CACHED_LINES)
def row(line: FleetLine, widths: Widths) -> Text:
    return _in_columns(_cells(line), widths)


@lru_cache(CACHED_LINES)
def _lengths(line: FleetLine) -> tuple[int, ...]:
    return tuple(cell.cell_len for cell in _cells(line))


def _cells(line: FleetLine) -> list[Text]:
    state = line.state
    quiet = MUTED if state.is_over else ""
    branch = plain(f" {line.branch}", MUTED if quiet else "magenta") if line.branch else ""
    return [
        Text.assemble((state.mark, state.style), " ", plain(line.name, "" if quiet else "bold")),
        Text.assemble(plain(line.project, quiet), branch),
        plain(line.task, quiet),
        Text(state.words, state.style),
        Text(line.lasted, MUTED),
        plain(line.action, f"italic {quiet}" if line.is_said else MUTED),
        Text(f"{line.blocked:,}" if line.blocked else "", "red"),
        line_counts(line.added, line.removed),
        Text(line.cost, quiet),
    ]


def _in_columns(cells: Sequence[Text], widths: Widths) -> Text:
    return Text(" " * GAP).join(
        fit(cell, width, right=column.is_number)
        for cell, column, width in zip(cells, COLUMNS, widths, strict=True)
        if width
    )
