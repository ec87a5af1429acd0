"""Shows a run's output, events and requests, apart or on one timeline."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, ClassVar, cast

from rich.text import Text
from textual.binding import BindingType

from ...engine.control import summary
from ...engine.control.messages import Status
from ...engine.model.cause import chain_text
from ...engine.model.zones import MAIN
from ...engine.policy.hosts import bracketed
from ...engine.record import events, text_formats
from ...engine.record.line_file import BLOCK_SIZE
from ...engine.record.runs import Run
from ...engine.record.schema import EVENTS, LOGS, NETWORK, Event
from ...engine.util.clock import in_local_zone
from ...engine.util.text import clip, console_line, plain_line
from ...engine.view.lines import Line, LineIndex, sort_time
from ...engine.view.rows import RowFilter
from ..controls.pager import json_block, pretty, record_fields, section
from ..formatting import request_text, zone_text
from ..formatting.styled_text import MUTED, ROW_LIMIT, badge, plain, spread
from ..keys import key
from .base import RunPane

# Within one millisecond, a response comes before the output that it leads to.
VIEWS = {"timeline": (NETWORK, LOGS, EVENTS), "console": (LOGS,), "activity": (NETWORK, EVENTS)}
SHIFT_COLUMNS = 20

# Earlier releases, and `logs.screen: false`, record the raw output of a full-screen program.
# The alternate screen, synchronised repaints, or mouse or focus reports, as JSON stores them.
# Claude Code repaints on the main screen, and may ask for the last only.
_FULL_SCREEN = re.compile(rb"\\u001b\[\?(?:1049|2026|100[0-4])h")

# Of a longer line only the ends can show: the start, or a progress bar's last state.
SAMPLE = 4 * ROW_LIMIT
# Leaves room on the row for why a request was blocked.
PATH_SHOWN = 40

LAUNCH = events.CommandLaunched.NAME

_LEVELS = {"warn": "yellow", "warning": "yellow", "error": "red", "fatal": "red", "info": "blue"}
_BADGES = {
    events.ApprovalRequested.NAME: ("ASK", "yellow"),
    events.Approved.NAME: ("ALLOW", "green"),
}
_SECRET_BADGES = {
    events.SecretDenied.NAME: ("BLOCK", "red"),
    events.SecretSent.NAME: ("SENT", "yellow"),
    events.SecretMasked.NAME: ("MASKED", "green"),
    events.SecretReplaced.NAME: ("REPLACED", "green"),
    events.SecretAuthenticated.NAME: ("AUTH", "blue"),
}


def is_full_screen(run: Run) -> bool:
    with suppress(OSError), (run.folder / LOGS).open("rb") as file:
        return bool(_FULL_SCREEN.search(file.read(BLOCK_SIZE)))
    return False


class LogsPane(RunPane[Line]):
    BINDINGS: ClassVar[list[BindingType]] = [
        key("v", "next_view", "Switch between timeline, console and activity", "view"),
        key("H", "housekeeping", "Show the agent's housekeeping, or fold it away"),
        key("W", "wrap", "Wrap long lines, or cut them", "wrap"),
        key("l,right", "shift(1)", "Scroll right"),
        key("h,left", "shift(-1)", "Scroll left"),
    ]

    noun = "line"
    fields = ("stream", "level", "category", "source", "zone")
    example = "text  !without  stream:stderr  level:warn  category:net"
    view = "timeline"
    _view_chosen = False
    _folds = True
    _zones: Sequence[summary.ZoneStatus] = ()

    def follow(self, run: Run | None, status: Status | None) -> None:
        """Shows the run, by default without a full-screen program's raw repaints."""
        before = self.view
        if run and not self._view_chosen:
            self.view = "activity" if is_full_screen(run) else "timeline"
        if status or not (run and run.zones):
            self._zones = status.get("zones", ()) if status else ()
        elif not self.run or (self.run.id, self.run.state) != (run.id, run.state) or self.status:
            self._zones = summary.load(run.folder).get("zones", ())
        super().follow(run, status)
        if self._zones:
            self._heading.redraw()
        if self.view != before:
            self.reload()

    def rows_of(self, run: Run, query: RowFilter) -> LineIndex:
        queries = dict.fromkeys(VIEWS[self.view], query)
        if self.view == "timeline" and not query and self._folds:
            # One build starts thousands of commands, which would bury its output.
            queries[EVENTS] = query.excluding("event", LAUNCH)
        if self.view == "timeline" and not query and run.zones:
            # So would a database's log.
            queries[LOGS] = RowFilter(fields={"zone": MAIN})
        if NETWORK in queries:
            # A denial's event says all that its request would, and how to lift it.
            queries[NETWORK] = query.excluding("decision", "denied")
        return LineIndex(run.folder, queries, self._folds and not query and NETWORK in queries)

    def draw(self, row: Line, width: int) -> Sequence[Text]:
        return _draw_line(row, width)

    def describe(self, row: Line) -> Sequence[Text]:
        return _describe_line(row)

    def text_to_copy(self, row: Line) -> str:
        return _line_text(row)

    def nothing_yet(self) -> str:
        if self.view == "console":
            return "The command has printed nothing.\nv shows its events and requests."
        return "Nothing is recorded yet." if self.live else "This run recorded nothing here."

    def mode(self) -> list[str]:
        return [self.view if self._folds else f"{self.view}, unfolded", *super().mode()]

    def heading(self, width: int) -> Sequence[Text]:
        rows, lines = self.list.rows, list[Text]()
        if self._zones:
            is_hidden = self.view == "timeline" and not self.filter_text
            advice = Text("v shows their output" * is_hidden, MUTED)
            lines.append(spread(zone_text.states(self._zones), advice, width))
        if isinstance(rows, LineIndex) and rows.folding and (chores := rows.folding.summary()):
            folded = plain(f"▸ housekeeping: {chores}", MUTED)
            lines.append(spread(folded, Text("H shows", MUTED), width))
        return lines

    def on_row_list_moved(self) -> None:
        """Numbers the lines afresh if the folding has changed, unless the person is reading."""
        rows = self.list.rows
        if isinstance(rows, LineIndex) and rows.is_stale and self.list.viewport.stuck == "tail":
            self.reload()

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

    def action_housekeeping(self) -> None:
        self._folds = not self._folds
        self.reload()

    def action_wrap(self) -> None:
        self.list.wrap, self.list.shift = not self.list.wrap, 0
        self.list.redraw()

    def action_shift(self, direction: int) -> None:
        if not self.list.wrap:
            self.list.shift = max(0, self.list.shift + direction * SHIFT_COLUMNS)
            self.list.refresh()


def _draw_line(line: Line, width: int) -> list[Text]:
    value = line.value
    stamp = sort_time(line.file, line.raw).decode()
    at = f"{request_text.clock(stamp, width)} " if width >= request_text.TIMED else ""
    margin, zone = Text(at, MUTED), zone_text.tag(value)
    if line.file == LOGS:
        edge = ("┃ ", "red") if value["stream"] == "stderr" else ("│ ", MUTED)
        return [Text.assemble(margin, zone, edge, _console(line))]
    if line.file != EVENTS:
        return [Text.assemble(margin, zone, ("→ ", "blue"), _request(value))]
    event = cast(Event, value)
    notes: list[Text] = []
    if event["event"] in _SECRET_BADGES and (cause := event["data"]["cause"]):
        notes.append(Text.assemble(("unverified cause: ", MUTED), plain(chain_text(cause))))
    if hint := text_formats.event_hint(event):
        notes.append(plain(hint, "yellow"))
    below = (Text.assemble(" " * (len(at) + 2), note) for note in notes)
    return [Text.assemble(margin, zone, _event(event)), *below]


def _describe_line(line: Line) -> list[Text]:
    value = line.value
    if line.file == LOGS:
        title = plain(f"{in_local_zone(value['timestamp'])} · {value['stream']}", MUTED)
        return [zone_text.tag(value) + title, *pretty(plain_line(value["line"]))]
    if line.file != EVENTS:
        return request_text.details(value)
    about = {
        name: value[name] for name in ("ts", "event", "level", "source", "zone") if name in value
    }
    return [
        _event(cast(Event, value)),
        *record_fields(about),
        *section("Data", json_block(value["data"])),
    ]


def _line_text(line: Line) -> str:
    """Returns the line's text, message or URL; for a denial, the rule that would lift it."""
    value = line.value
    if line.file == LOGS:
        return plain_line(value["line"])
    return str(
        value["data"].get("allow_with") or value["msg"] if line.file == EVENTS else value["url"]
    )


def _console(line: Line) -> Text:
    if (printed := line.printed_object()) and "level" in printed:
        return _structured(printed)
    text: str = line.value["line"]
    if len(text) > SAMPLE:
        text = text[text.rfind("\r", 0, -1) + 1 :][:SAMPLE]
    return Text.from_ansi(console_line(text))[:ROW_LIMIT]


def _structured(printed: dict[str, Any]) -> Text:
    level = str(printed.pop("level"))
    said = next((printed.pop(name) for name in ("event", "msg", "message") if name in printed), "")
    rest = " ".join(f"{name}={value}" for name, value in printed.items())
    label = plain(level.upper(), f"bold {_LEVELS.get(level.lower(), MUTED)}")
    return Text.assemble(label, " ", plain(said), " ", plain(rest, MUTED))


def _secret_event(event: Event) -> Text:
    data, (label, colour) = event["data"], _SECRET_BADGES[event["event"]]
    return Text.assemble(
        badge(label, colour),
        plain(f" {data['name']}", f"bold {colour}"),
        plain(f" from {data['source']}", colour),
        plain(f" → {bracketed(data['host'])}:{data['port']}"),
        _method_and_path(event),
        plain(f"  in its {data['place']}", MUTED),
    )


def _event(event: Event) -> Text:
    if event["event"] in _SECRET_BADGES:
        return _secret_event(event)
    if text_formats.is_denial(event):
        colour = "red" if event["category"] == "net" else "magenta"
        reason = plain(f"  {event['data'].get('reason', '')}", MUTED)
        what = plain(event["msg"].removeprefix("blocked "), colour)
        return Text.assemble(badge("BLOCK", colour), " ", what, _method_and_path(event), reason)
    if event["event"] == LAUNCH:
        return Text.assemble(("$ ", "magenta"), plain(event["msg"]))
    if event["event"] in _BADGES:
        label, colour = _BADGES[event["event"]]
        what = plain(event["msg"].removeprefix("asking about ").removeprefix("approved "), colour)
        return Text.assemble(badge(label, colour), " ", what, _method_and_path(event))
    colour = _LEVELS.get(event["level"], MUTED)
    level = "" if event["level"] == "info" else f"{text_formats.event_badge(event)} "
    said = event["msg"]
    if event["category"] == "fs":  # Not "fs.deleted deleted notes.md".
        said = said.removeprefix(f"{event['event'].removeprefix('fs.')} ")
    return Text.assemble(plain(f"• {level}{event['event']} ", colour), plain(said, MUTED))


def _method_and_path(event: Event) -> Text:
    """Returns the method and path, if the event is about an HTTP request."""
    data = event["data"]
    if "method" not in data:
        return Text()
    path = plain(clip(data.get("path", ""), PATH_SHOWN))
    return Text.assemble("  ", plain(data["method"], "blue"), " ", path)


def _request(entry: dict[str, Any]) -> Text:
    parts = (
        plain(entry["method"], "blue"),
        request_text.target(entry),
        request_text.result(entry),
        Text(request_text.took(entry), MUTED),
    )
    return Text(" ").join(parts)
