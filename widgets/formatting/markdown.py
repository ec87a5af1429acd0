"""Styles Markdown for a terminal, with one result for each line of the source.

So a reply's rows can be counted without parsing it. Only styles come out: a link is its text with
its address beside it, HTML stays as it was written, and controls are spelled out.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from rich.text import Text

from ...engine.util.text import escape_controls
from .styled_text import MUTED, fold, wrap

if TYPE_CHECKING:  # Importing it would delay the first screen of a run with no model calls.
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Styling more characters than these, of a whole text and of one paragraph, would hold up the keys.
TEXT_STYLED, PARAGRAPH_STYLED = 1 << 15, 4000
# The same goes for more lines, and for more cells of a table.
LINES_STYLED, CELLS_STYLED = 1000, 4000
# A wider column is not padded, so one long cell does not stretch its whole table.
COLUMN_LIMIT = 60

_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
# The marks around the old and the new text of an edit that a reply spells out, as aider's do.
_EDIT_MARK = re.compile(r"(<{5,9} SEARCH)|(={5,9})|(>{5,9} REPLACE)")
_EDIT_SIDES = {1: ("-", "red"), 2: ("+", "green"), 3: None}


class StyledLine(NamedTuple):
    text: Text
    margin: Text = Text()
    """What the lists, quotes and code blocks around the line put before it."""
    hanging: Text = Text()
    """The margin of the lines that it wraps onto."""
    is_code: bool = False
    compact: Text | None = None
    """A table's row without padding, for where the table does not fit."""

    def wrapped(self, width: int) -> list[Text]:
        margin, hanging = (each[: width // 2] for each in (self.margin, self.hanging))
        room = max(width - margin.cell_len, 2)
        text = self.compact if self.compact and self.text.cell_len > room else self.text
        first, *rest = fold(text, room) if self.is_code else wrap(text, room)
        return [margin + first, *(hanging + line for line in rest)]


@lru_cache(maxsize=64)
def styled_lines(source: str) -> Sequence[StyledLine | None]:
    """Returns a result for each line of the source's start. None leaves a line as it is written."""
    if len(source) > TEXT_STYLED:
        source = source[:TEXT_STYLED].rpartition("\n")[0]
    return _Blocks([*map(as_written, source.split("\n")[:LINES_STYLED])]).styled


def as_written(line: str) -> str:
    return escape_controls(line.removesuffix("\r").expandtabs(4))


@cache
def _parser(*, blocks: bool, tables: bool = False) -> "MarkdownIt":
    """Returns a parser of blocks alone, or of the text within one."""
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False})
    parser.enable(["strikethrough"] + ["table"] * tables)
    parser.disable(["reference", "lheading", "image", "autolink"] + ["inline"] * blocks)
    parser.normalizeLink = lambda url: url
    return parser


class _Blocks:
    def __init__(self, lines: list[str]) -> None:
        self.styled: list[StyledLine | None] = [None] * len(lines)
        self._margins: list[tuple[str, str]] = []
        """Of each open list item and quote: what comes before its next line, and before others."""
        cells = len(lines) * max(line.count("|") for line in lines)
        tokens = iter(_parser(blocks=True, tables=cells <= CELLS_STYLED).parse("\n".join(lines)))
        for token in tokens:
            start, end = token.map or (0, 0)
            match token.type:
                case "list_item_open":
                    bullet = f"{token.info}{token.markup} " if token.info else "• "
                    self._margins.append((bullet, " " * len(bullet)))
                case "blockquote_open":
                    self._margins.append(("▎ ", "▎ "))
                    for number in range(start, end):
                        if not lines[number].strip("> "):
                            self._put(number, [Text()])
                case "list_item_close" | "blockquote_close":
                    self._margins.pop()
                case "paragraph_open" | "heading_open":
                    style = {"p": "", "h1": "bold underline"}.get(token.tag, "bold")
                    self._put(start, _inline(next(tokens).content, style, end - start))
                case "fence" | "code_block":
                    self._code(token, start, end)
                case "hr":
                    self._put(start, [Text("─" * 20, MUTED)])
                case "table_open":
                    self._table(tokens, start)
                case _:
                    pass

    def _put(self, start: int, texts: Sequence[Text]) -> None:
        for number, text in enumerate(texts, start):
            self.styled[number] = self._line(text)

    def _line(self, text: Text, edge: str = "") -> StyledLine:
        first, later = ("".join(each[side] for each in self._margins) + edge for side in (0, 1))
        self._margins = [(each, each) for _, each in self._margins]
        return StyledLine(text, Text.assemble((first, MUTED)), Text.assemble((later, MUTED)))

    def _code(self, token: "Token", start: int, end: int) -> None:
        code = token.content.removesuffix("\n").split("\n") if token.content else []
        lines = [(text, "│ ") for text in _code_lines(code, token.info.strip())]
        if token.type == "fence":
            lines = [(Text(token.info, MUTED), "╭ "), *lines, (Text(), "╰")]
        for number, (text, edge) in zip(range(start, end), lines, strict=False):
            self.styled[number] = self._line(text, edge)._replace(is_code=True)

    def _table(self, tokens: Iterator["Token"], start: int) -> None:
        rows: list[list[Text]] = []
        while (token := next(tokens)).type != "table_close":
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                rows[-1] += _inline(token.content, "" if rows[1:] else "bold", 1)
        columns = zip_longest(*rows, fillvalue=Text())
        widths = [min(max(cell.cell_len for cell in each), COLUMN_LIMIT) for each in columns]
        bar = Text.assemble((" │ ", MUTED))
        for number, row in zip([start, *range(start + 2, len(self.styled))], rows, strict=False):
            padded = (cell + " " * (w - cell.cell_len) for cell, w in zip(row, widths, strict=True))
            self.styled[number] = self._line(bar.join(padded))._replace(compact=bar.join(row))
        rule = Text("─┼─".join("─" * width for width in widths), MUTED)
        self.styled[start + 1] = self._line(rule)._replace(compact=rule[:20])


def _code_lines(code: list[str], language: str) -> Iterator[Text]:
    side: tuple[str, str] | None = None
    for line in code:
        mark = _EDIT_MARK.fullmatch(line.rstrip())
        if mark and mark.lastindex and (side or mark.lastindex == 1):
            side = _EDIT_SIDES[mark.lastindex]
            yield Text(line, MUTED)
        elif side:
            yield Text(side[0] + line, side[1])
        else:
            is_diff = language in ("diff", "patch")
            yield Text(line, _DIFF_COLOURS.get(line[:1], "") if is_diff else "")


def _inline(source: str, style: str, count: int) -> list[Text]:
    """Returns the `count` lines of a paragraph, heading or cell."""
    if len(source) > PARAGRAPH_STYLED:
        if count == 1:
            return [Text(source, style)]
        return [text for line in source.split("\n") for text in _inline(line, style, 1)]
    lines, styles, address = [Text()], [style], ""
    for token in _parser(blocks=False).parseInline(source)[0].children or ():
        name, _, side = token.type.rpartition("_")
        if token.type in ("softbreak", "hardbreak"):
            lines.append(Text())
        elif side == "open":
            styles.append(_STYLES[name])
            address = " ".join(map(str, token.attrs.values())) or address
        elif side == "close":
            styles.pop()
            if name == "link" and not lines[-1].plain.endswith(address):
                lines[-1].append(f" ({escape_controls(address)})", MUTED)
        else:
            own = ["cyan"] if token.type == "code_inline" else []
            lines[-1].append(escape_controls(token.content), " ".join([*styles, *own]).strip())
    return lines + [Text()] * (count - len(lines))
