"""Formats a request as a table row, or in full."""

import time
from typing import Any, cast

from rich.text import Text

from ...engine.control.messages import Preview
from ...engine.record import text_formats
from ...engine.record.schema import NetworkEntry
from ...engine.util.clock import duration, epoch, in_local_zone
from ...engine.util.disk_usage import size
from ...engine.view.question_text import body_title
from ...engine.view.traffic import CUT_OFF, IN_FLIGHT
from ..controls.pager import fields, pretty, section
from . import zone_text
from .styled_text import MUTED, fit, plain

# Below this width a table leaves out its least useful columns.
ROOMY = 86
# Below this width there is no room for the time of day.
TIMED = 60
# From this width on, times show their milliseconds.
PRECISE = 110

_DECISIONS = {"denied": "red", "approved": "yellow", IN_FLIGHT: "cyan", CUT_OFF: "yellow"}
_FLAGS = {"stray_placeholder": "PLACEHOLDER SENT ", "carried": "SECRET "}
_STATUSES = {"2": "green", "3": "cyan", "4": "yellow", "5": "red"}


def clock(stamp: str, width: int) -> str:
    return text_formats.time_of_day(stamp)[: 12 if width >= PRECISE else 8]


def result(entry: dict[str, Any]) -> Text:
    """Returns the status, or one word for why there is none."""
    if text_formats.is_blocked(entry):
        return Text("BLOCK", "bold red") if entry["decision"] == "denied" else Text("muted", MUTED)
    if entry["error"]:
        return Text("fail", "bold red")
    if entry["status"]:
        return plain(entry["status"], _STATUSES.get(str(entry["status"])[0], ""))
    if entry["decision"] == CUT_OFF:
        return Text("?", "yellow")
    return Text("…", "cyan") if entry["decision"] == IN_FLIGHT else Text("ok", "green")


def took(entry: dict[str, Any]) -> str:
    if entry["decision"] == IN_FLIGHT:
        return duration(max(0, time.time() - epoch(entry["timestamp"])) * 1000)
    return "" if entry["decision"] == CUT_OFF else duration(entry["duration_ms"])


def target(entry: dict[str, Any]) -> Text:
    """Returns the URL with its host in bold, and without `https://` or `tcp://`."""
    trace = entry.get("decision_trace", {})
    flag = ("".join(word for name, word in _FLAGS.items() if trace.get(name)), "bold magenta")
    scheme, _, rest = entry["url"].partition("://")
    host, slash, path = rest.partition("/")
    prefix = plain("" if scheme in ("https", "tcp") else f"{scheme}://", MUTED)
    return Text.assemble(flag, prefix, plain(host, "bold"), plain(slash + path))


def columns(cells: tuple[Text, ...], width: int) -> Text:
    """Lays out a row's time, result, method, URL, decision, size and duration."""
    at, outcome, method, url, decision, received, lasted = cells
    left = [fit(at, 12 if width >= PRECISE else 8), fit(outcome, 6), fit(method, 6)]
    right = [fit(decision, 9), fit(received, 8, right=True)] if width >= ROOMY else []
    right.append(fit(lasted, 6, right=True))
    if width < TIMED:
        del left[0]
    room = width - sum(cell.cell_len + 1 for cell in (*left, *right))
    return Text(" ").join([*left, fit(url, room), *right])


def heading(width: int) -> Text:
    names = ("UTC", "STATUS", "METHOD", "URL", "DECISION", "SIZE", "TOOK")
    return columns(tuple(Text(name, MUTED) for name in names), width)


def row(entry: dict[str, Any], width: int) -> Text:
    cells = (
        Text(clock(entry["timestamp"], width), MUTED),
        result(entry),
        plain(entry["method"], "blue"),
        Text.assemble(zone_text.tag(entry), target(entry)),
        plain(entry["decision"], _DECISIONS.get(entry["decision"], MUTED)),
        Text(size(entry["response_size"]) if "response_size" in entry else "", MUTED),
        Text(took(entry)),
    )
    return columns(cells, width)


def details(value: dict[str, Any]) -> list[Text]:
    title = Text.assemble(
        zone_text.tag(value), result(value), " ", plain(value["method"], "blue"), " "
    )
    title += plain(value["url"], "bold")
    if value["decision"] == IN_FLIGHT:
        return [title, Text("In flight. Its response is recorded when it ends.", MUTED)]
    if value["decision"] == CUT_OFF:
        return [title, Text("The record broke off before this request ended.", MUTED)]
    entry = cast(NetworkEntry, value)
    sizes = f"sent {size(entry['request_size'])}, received {size(entry['response_size'])}"
    facts = f"{in_local_zone(entry['timestamp'])} · {entry['protocol']} · {took(value)} · {sizes}"
    why = text_formats.decision_facts(entry)
    return [
        title,
        plain(facts, MUTED),
        *section(
            "Decision", fields({"outcome": entry["decision"], **why, "error": entry["error"]})
        ),
        *_message("Request", value),
        *_message("Response", value),
    ]


def preview(request: Preview) -> list[Text]:
    title = Text.assemble(plain(request["method"], "blue"), " ", (request["url"], "bold"))
    return [title, *sent_so_far(request)]


def sent_so_far(request: Preview) -> list[Text]:
    """Returns a request's headers and body. The supervisor has escaped and bounded them."""
    title = body_title(request)
    body = section(title, map(Text, request["body"])) or [Text(), Text(title, MUTED)]
    return [*section("Headers", fields(request["headers"])), *body]


def _message(side: str, entry: dict[str, Any]) -> list[Text]:
    name = side.lower()
    cut = " (truncated)" if entry[f"{name}_body_truncated"] else ""
    return [
        *section(f"{side} headers", fields(entry[f"{name}_headers"])),
        *section(f"{side} body{cut}", pretty(entry[f"{name}_body"])),
    ]
