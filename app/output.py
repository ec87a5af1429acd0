"""Prints the commands' tables, lines and JSON, and declares the options that choose them.

Colour is used only on a terminal.
"""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import orjson

from ..engine.record.schema import DAMAGE, DAMAGED_LINE
from ..engine.util.clock import ago
from ..engine.util.text import clip, escape_controls, escape_json_controls

RESET = "\x1b[0m"
DIFF_STYLES = {"hunk": "cyan", "added": "green", "removed": "red", "note": "dim", "context": ""}

_STYLES = {"bold": 1, "dim": 2, "reverse": 7, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# A table's last column gives way to the terminal's width, but keeps at least this much.
_NARROWEST = 20


def add_output_option(parser: ArgumentParser) -> None:
    """Adds `--output`: `json`, or one of two names for the layout that people read."""
    parser.add_argument(
        "--output",
        choices=("text", "pretty", "json"),
        default="pretty",
        help="json prints one object a line",
    )


def add_run_argument(parser: ArgumentParser, default: str = "the newest") -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help=f"a name, id or prefix (default: {default})"
    )


def add_zone_option(parser: ArgumentParser, help: str = "only this zone's") -> None:
    parser.add_argument("--zone", metavar="NAME", help=help)


def add_tail_options(parser: ArgumentParser, things: str) -> None:
    """Adds the options for `args.last`, `args.follow` and `args.since`, a timestamp."""
    parser.add_argument(
        "-n", dest="last", type=count, metavar="N", help=f"only the last N {things} that match"
    )
    parser.add_argument(
        "-f", "--follow", action="store_true", help=f"print new {things} until the run ends"
    )
    parser.add_argument(
        "--since", type=ago, metavar="DUR", help="only from the last 30s, 10m, 2h, 1d, ..."
    )


def count(text: str) -> int:
    """Parses a whole number of 0 or more, for argparse."""
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


@cache
def use_colour() -> bool:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return wanted and sys.stdout.isatty()


def paint(text: str, style: str) -> str:
    """Styles `text`, say as `bold red`, if stdout shows colour. Escape its controls first."""
    if not style or not use_colour():
        return text
    return f"\x1b[{';'.join(str(_STYLES[word]) for word in style.split())}m{text}{RESET}"


def print_lines(lines: Iterable[str]) -> None:
    """Prints lines whose control characters the caller has escaped."""
    sys.stdout.writelines(f"{line}\n" for line in lines)


def print_json(value: object) -> None:
    print_stored(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE))


def print_stored(lines: bytes) -> None:
    """Prints JSONL as it is, but on a terminal escapes the controls that JSON leaves raw."""
    if sys.stdout.isatty():
        print(escape_json_controls(lines.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(lines)


def print_blocks(blocks: Iterable[bytes], render: Callable[[Any], str] | None) -> None:
    """Prints each entry through `render`, or else as stored, and flushes after each block."""
    for block in blocks:
        if render:
            print("\n".join(rendered(block, render)))
        else:
            print_stored(block)
        sys.stdout.flush()


def rendered(block: bytes, render: Callable[[Any], str]) -> list[str]:
    """Returns each line as text. A damaged line is marked as such and hides no other."""
    texts: list[str] = []
    for line in block.split(b"\n")[:-1]:
        try:
            texts.append(render(orjson.loads(line)))
        except DAMAGE:
            texts.append(DAMAGED_LINE)
    return texts


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    styles: dict[str, str] | None = None,
    right: Sequence[str] = (),
    omit: Sequence[str] = (),
) -> None:
    """Prints escaped cells in aligned columns. `styles` maps a cell's text to its style,
    `right` names the columns that are aligned to the right, and `omit` those left out."""
    kept = [at for at, name in enumerate(header) if name not in omit]
    table = [[escape_controls(str(row[at])) for at in kept] for row in (header, *rows)]
    for at in (at for at, name in enumerate(table[0]) if name in right):
        widest = max(len(row[at]) for row in table)
        for row in table:
            row[at] = row[at].rjust(widest)
    widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)][:-1]
    room = columns() - sum(widths)
    for row in table:
        cells = [
            paint(cell, (styles or {}).get(cell, "")) + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=False)
        ]
        line = ("".join(cells) + clip(row[-1], max(room, _NARROWEST))).rstrip()
        print(paint(line, "bold") if row is table[0] else line)


def columns() -> int:
    """Returns stdout's width: unlimited for a pipe, or a terminal that does not know its own."""
    return (sys.stdout.isatty() and os.get_terminal_size().columns) or sys.maxsize
