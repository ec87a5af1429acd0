"""Styles, fits and wraps text. Colours are ANSI names, which each theme maps to its own."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from rich.cells import chop_cells
from rich.console import Console, JustifyMethod
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from ...engine.util.text import escape_controls

MUTED = "bright_black"
KEY = "bold cyan"
# No terminal is this wide, and the cost of styling a row must not grow with the sandbox's text.
ROW_LIMIT = 2000
# Below this many rows, whatever can be left out is.
LOW_SCREEN = 20
# From this height on, details open under their list and not in its place.
TALL_SCREEN = 32
# From this width on, the span tree is beside the logs, the conversation or the screen.
WIDE_SCREEN = 140

# A line's margin, and the name before its value if it has one.
_LEAD = re.compile(r" *(?:\S+(?: \S+){0,2}  +)?")
# Rich wants a console to look style names up in. Nothing is printed to it.
_CONSOLE = Console()

type TextPiece = Text | str | tuple[str, str | Style]


def plain(value: object, style: str = "") -> Text:
    """Makes text from a run or a user safe to show: no markup, no controls, bounded in length."""
    return Text(escape_controls(str(value)[:ROW_LIMIT]), style)


def fit(text: Text, width: int, *, right: bool = False) -> Text:
    """Pads the text, or cuts it with an ellipsis, to exactly `width` cells."""
    text = text.copy()
    text.truncate(max(width, 1), overflow="ellipsis")
    padding = " " * (width - text.cell_len)
    return Text.assemble(padding, text) if right else Text.assemble(text, padding)


def spread(left: Text, right: Text, width: int) -> Text:
    """Puts two texts at the ends of a line. `left` is cut if both do not fit."""
    return Text.assemble(fit(left, width - right.cell_len - 1), " ", right)


def joined(parts: Iterable[TextPiece | None], separator: str = " · ") -> Text:
    return Text.assemble((separator, MUTED)).join(Text.assemble(part) for part in parts if part)


def flow(items: Sequence[Text], width: int, gap: int = 2) -> list[Text]:
    """Packs the items into as few lines as hold them, and splits none."""
    lines: list[Text] = []
    for item in items:
        if lines and lines[-1].cell_len + gap + item.cell_len <= width:
            lines[-1] = Text.assemble(lines[-1], " " * gap, item)
        else:
            lines.append(item)
    return lines


def fold(text: Text, width: int) -> list[Text]:
    """Cuts the text into lines of `width` cells, even within a word."""
    pieces = chop_cells(text.plain, max(width, 1))
    return list(text.divide(accumulate(map(len, pieces[:-1]))))


def wrap(text: Text, width: int, justify: JustifyMethod | None = None) -> list[Text]:
    """Cuts the text into lines of `width` cells, between words where it can."""
    return list(text.wrap(_CONSOLE, max(width, 1), justify=justify))


def hang(text: Text, width: int) -> list[Text]:
    """Wraps between words, with a hanging indent that puts a value's rest under its start."""
    if text.cell_len <= width:
        return [text]
    lead = _LEAD.match(text.plain)
    indent = min(lead.end() if lead else 0, width // 2)
    margin = text[:indent]
    first, *rest = wrap(text[indent:], max(width - margin.cell_len, 2))
    return [margin + first, *(Text.assemble(" " * margin.cell_len, line) for line in rest)]


def badge(label: str, colour: str) -> Text:
    return Text(f" {label} ", f"bold reverse {colour}")


def clickable(text: Text, key: str) -> Text:
    """Makes a click on the text do what pressing `key` does."""
    text.apply_meta({"key": key})
    return text


def hint(key: str, label: str, *, name: str | None = None, style: str = KEY) -> Text:
    return clickable(Text.assemble((name or key, style), " ", label), key)


def meter(share: float, width: int, colour: str) -> Text:
    filled = min(width, round(share * width))
    return Text.assemble(("━" * filled, colour), ("─" * (width - filled), MUTED))


def strip(text: Text) -> Strip:
    # Rendering ignores the base style of a text without spans, so make it a span.
    return Strip(Text.assemble(text).render(_CONSOLE))
