"""Prints a page of audit entries, from one run, from all of them or from a shared database."""

import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from ...engine.util.text import clip, escape_controls, plain_line
from ..output import paint, print_json

type Found = tuple[str, Any, str]
"""A run's id, a `ChainEntry` or the database's row, and the summary or the line that matched."""

# A matching line can be a quarter of a megabyte; a summary is shorter than this.
_LINE_WIDTH = 200


def print_page(
    found: Iterator[Found], limit: int | None, output: str, widths: Mapping[str, int]
) -> tuple[tuple[str, int] | None, bool]:
    """Prints up to `limit` entries. Returns the last one's run and number, and whether more follow.

    `widths` gives the first columns: `seq`, and for a search also `run` or `machine`.
    """
    if output != "json":
        names = "  ".join(name.upper().ljust(width) for name, width in widths.items())
        print(paint(f"{names}  {'TIME':<20}  {'TYPE':<10}  SUMMARY", "bold"))
    last = None
    for run_id, entry, text in islice(found, limit):
        last = run_id, entry.seq
        if output == "json":
            match = {} if text is entry.summary else {"match": text}
            print_json({"run": run_id, **entry._asdict(), **match})
        else:
            sys.stdout.write(f"{_line(run_id, entry, text, widths)}\n")
    return last, next(found, None) is not None


def _line(run_id: str, entry: Any, text: str, widths: Mapping[str, int]) -> str:
    seq = str(entry.seq).ljust(widths["seq"])
    about = f"{seq}  {entry.time[:19]}Z  {entry.type.capitalize().ljust(10)}"
    if width := widths.get("machine"):
        about = f"{clip(entry.machine, width):<{width}}  {about}"
    if width := widths.get("run"):
        about = f"{run_id[:width]}  {about}"
    return f"{escape_controls(about)}  {clip(plain_line(text), _LINE_WIDTH)}".rstrip()
