"""The one line that stands for a chain entry in `crenel audit --list`."""

import orjson

from ..util.text import clip, plain_line
from .schema import EVENTS, LOGS, NetworkEntry
from .text_formats import request_target, span_label

# About a terminal's width. The entry's lines themselves hold the rest.
SUMMARY_LIMIT = 120
# Enough of a console line to fill a summary once its colours are gone.
_LINE_SAMPLE = 1024


def request_summary(entry: NetworkEntry) -> str:
    target = clip(request_target(entry["url"]), SUMMARY_LIMIT)
    passed = entry["decision"] in ("allowed", "approved")
    result = (entry["status"] or ("failed" if entry["error"] else "")) if passed else "blocked"
    return f"{entry['method']} {target} {result}".rstrip()


def range_summary(name: str, lines: bytes) -> str:
    """The first of these lines, and how many follow."""
    first = orjson.loads(lines[: lines.index(b"\n")])
    if name == LOGS:
        text = plain_line(first["line"][:_LINE_SAMPLE])
    else:
        text = first["msg"] if name == EVENTS else span_label(first)
    more = lines.count(b"\n") - 1
    return clip(text, SUMMARY_LIMIT) + (f" (+{more} more)" if more else "")
