"""Prints a page of audit entries, from one run, from all of them or from a shared database."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from ...engine.record.chain.format import ChainEntry
from ...engine.util.text import clip, escape_controls, plain_line
from ..output import paint, print_json

# A matching line can be a quarter of a megabyte; a summary is shorter than this.
_LINE_WIDTH = 200


class AuditRow(NamedTuple):
    run: str
    machine: str
    seq: int
    time: str
    type: str
    text: str
    """The summary, or else the line that holds the text that was sought."""
    as_json: Callable[[], dict[str, Any]]


def listed(run_id: str, entry: ChainEntry, text: str) -> AuditRow:
    """Returns an entry of a run on this machine, to be listed."""

    def as_json() -> dict[str, Any]:
        match = {} if text is entry.summary else {"match": text}
        return {"run": run_id, **entry._asdict(), **match}

    return AuditRow(run_id, "", entry.seq, entry.time, entry.type, text, as_json)


def print_page(
    entries: Iterator[AuditRow], limit: int | None, output: str, widths: Mapping[str, int]
) -> tuple[AuditRow | None, bool]:
    """Prints up to `limit` entries. Returns the last one, and whether more follow.

    `widths` gives the first columns: `seq`, and for a search also `run` or `machine`.
    """
    if output != "json":
        names = "  ".join(name.upper().ljust(width) for name, width in widths.items())
        print(paint(f"{names}  {'TIME':<20}  {'TYPE':<10}  SUMMARY", "bold"))
    entry = None
    for entry in islice(entries, limit):
        if output == "json":
            print_json(entry.as_json())
        else:
            print(_line(entry, widths))
    return entry, next(entries, None) is not None


def _line(entry: AuditRow, widths: Mapping[str, int]) -> str:
    about = f"{entry.seq:<{widths['seq']}}  {entry.time[:19]}Z  {entry.type.capitalize():<10}"
    if width := widths.get("machine"):
        about = f"{clip(entry.machine, width):<{width}}  {about}"
    if width := widths.get("run"):
        about = f"{entry.run[:width]}  {about}"
    return f"{escape_controls(about)}  {clip(plain_line(entry.text), _LINE_WIDTH)}".rstrip()
