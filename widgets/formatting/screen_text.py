"""Fits the screen of a full-screen program into a pane that may be smaller."""

import re
from functools import lru_cache

from rich.text import Text

from ...engine.control.messages import LiveScreen
from .styled_text import ROW_LIMIT, fold, wrap

# Padding and rules, which can be shortened with nothing lost.
_FILLER = re.compile(r"([ \xa0─━═╌┄▀▄_])\1{3,}")
# A few screens. From one picture to the next, most rows stay the same.
CACHED_ROWS = 256


def fitted(screen: LiveScreen, width: int, height: int) -> list[Text]:
    """Returns the lines. Where they are too many, empty ones go first, from the top down."""
    x, y = screen["cursor"] or (-1, -1)
    rows = enumerate(screen["rows"])
    lines = [line for at, row in rows for line in _row(row, x if at == y else None, width)]
    while lines and _is_empty(lines[-1]):
        lines.pop()
    empty = [at for at, line in enumerate(lines) if _is_empty(line)]
    empty.sort(key=lambda at: at > 0 and not _is_empty(lines[at - 1]))  # A paragraph's gap last.
    dropped = set(empty[: max(0, len(lines) - height)])
    return [line for at, line in enumerate(lines) if at not in dropped]


def _is_empty(line: Text) -> bool:
    return not line.plain.strip()


@lru_cache(CACHED_ROWS)
def _row(row: str, cursor: int | None, width: int) -> list[Text]:
    """Draws a row. One that is too wide first loses padding, from the right, and then wraps."""
    text = Text.from_ansi(row)[:ROW_LIMIT]
    if cursor is not None and cursor < ROW_LIMIT:
        text.pad_right(max(0, cursor + 1 - text.cell_len))
        at = len(fold(text, cursor)[0]) if cursor else 0
        text.stylize("reverse", at, at + 1)
    for filler in reversed([*_FILLER.finditer(text.plain)]):
        if (excess := min(text.cell_len - width, len(filler[0]) - 2)) > 0:
            text = text[: filler.end() - excess] + text[filler.end() :]
    return wrap(text, width) if text.cell_len > width else [text]
