"""Prints a page of audit entries, from one run, from all of them or from a shared database."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from ...engine.record.chain.format import ChainEntry
from ...engine.util.text import clip, escape_controls, plain_line
from ..output import paint, print_json

# A matching line can be a quarter of a megabyte; a summary is shorter than this.
_LINE_WIDTH = 200


class ListedEntry(NamedTuple):
    fields: dict[str, Any]
    """What `--output json` prints."""
    text: str
    """The summary, or else the line that holds the text that was sought."""


def listed(run_id: str, entry: ChainEntry, text: str) -> ListedEntry:
    fields = {"run": run_id, **entry._asdict()}
    return ListedEntry(fields if text is entry.summary else fields | {"match": text}, text)


def print_page(
    entries: Iterator[ListedEntry], limit: int | None, output: str, widths: Mapping[str, int]
) -> tuple[dict[str, Any] | None, bool]:
    """Prints up to `limit` entries. Returns the last one's fields, and whether more follow.

    `widths` gives the first columns: `seq`, and for a search also `run` or `machine`.
    """
    if output != "json":
        names = "  ".join(name.upper().ljust(width) for name, width in widths.items())
        print(paint(f"{names}  {'TIME':<20}  {'TYPE':<10}  SUMMARY", "bold"))
    fields = None
    for fields, text in islice(entries, limit):
        if output == "json":
            print_json(fields)
        else:
            print(_line(fields, text, widths))
    return fields, next(entries, None) is not None


def _line(fields: dict[str, Any], text: str, widths: Mapping[str, int]) -> str:
    about = f"{fields['seq']:<{widths['seq']}}  {fields['time'][:19]}Z  "
    about += f"{fields['type'].capitalize():<10}"
    if width := widths.get("machine"):
        about = f"{clip(fields['machine'], width):<{width}}  {about}"
    if width := widths.get("run"):
        about = f"{fields['run'][:width]}  {about}"
    return f"{escape_controls(about)}  {clip(plain_line(text), _LINE_WIDTH)}".rstrip()
