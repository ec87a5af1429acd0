"""Formats a console line, an event or a request for the log view."""

from typing import Any, cast

from rich.text import Text

from ...engine.record import text_formats
from ...engine.record.events import ApprovalRequested, Approved, CommandLaunched
from ...engine.record.schema import EVENTS, LOGS, Event
from ...engine.util.text import clip, console_line, plain_line
from ...engine.view.lines import Line, sort_time
from ..controls.pager import fields, json_block, pretty, section
from . import request_text
from .styled_text import MUTED, ROW_LIMIT, badge, plain

# Of a longer line only the ends can show: the start, or a progress bar's last state.
SAMPLE = 4 * ROW_LIMIT
# Leaves room on the row for why a request was blocked.
PATH_SHOWN = 40

LAUNCH = CommandLaunched.NAME

_LEVELS = {"warn": "yellow", "warning": "yellow", "error": "red", "fatal": "red", "info": "blue"}
_BADGES = {ApprovalRequested.NAME: ("ASK", "yellow"), Approved.NAME: ("ALLOW", "green")}


def rows(line: Line, width: int) -> list[Text]:
    value = line.value
    stamp = sort_time(line.file, line.raw).decode()
    at = f"{request_text.clock(stamp, width)} " if width >= request_text.TIMED else ""
    margin = Text(at, MUTED)
    if line.file == LOGS:
        edge = ("┃ ", "red") if value["stream"] == "stderr" else ("│ ", MUTED)
        return [Text.assemble(margin, edge, _console(line))]
    if line.file != EVENTS:
        return [Text.assemble(margin, ("→ ", "blue"), _request(value))]
    event = cast(Event, value)
    first = Text.assemble(margin, _event(event))
    hint = text_formats.event_hint(event)
    return [first, Text.assemble(" " * (len(at) + 2), plain(hint, "yellow"))] if hint else [first]


def details(line: Line) -> list[Text]:
    value = line.value
    if line.file == LOGS:
        title = plain(f"{value['timestamp']} · {value['stream']}", MUTED)
        return [title, *pretty(plain_line(value["line"]))]
    if line.file != EVENTS:
        return request_text.details(value)
    about = {name: value[name] for name in ("ts", "event", "level", "source")}
    return [_event(cast(Event, value)), *fields(about), *section("Data", json_block(value["data"]))]


def text_to_copy(line: Line) -> str:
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


def _event(event: Event) -> Text:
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
