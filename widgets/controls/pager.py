"""Shows text to scroll through, such as the help or a row's details, and formats the details."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import orjson
from rich.highlighter import JSONHighlighter
from rich.text import Text
from textual.binding import BindingType

from ...engine.util.clock import in_local_zone
from ...engine.util.text import escape_controls
from ...engine.view.rows import Listed
from .. import keys
from ..formatting.styled_text import MUTED, hang, plain
from .list_line import MARGINS
from .row_list import RowList

# More than a stored body holds. Folding and colouring much more would hold up the keys.
TEXT_LIMIT = 1 << 15

_JSON_COLOURS = {"json.key": "blue", "json.str": "green", "json.number": "magenta"}

_TIMES = ("ts", "start", "end", "started_at", "ended_at")


class Pager(RowList[Text]):
    has_cursor = shows_cursor = False

    def __init__(self) -> None:
        super().__init__(lambda line, _: [line])
        self.display = False
        self._lines: Callable[[int], Sequence[Text]] = lambda _: ()

    def show(self, lines: Callable[[int], Sequence[Text]]) -> None:
        """Shows what `lines` returns for the width, and calls it again when that changes."""
        self._lines = lines
        self.display = True
        self.load(self._folded, None)

    def action_move(self, rows: int) -> None:
        """Scrolls the text, since there is no cursor to move."""
        self.viewport.top += rows
        self.go_to(self.viewport.top)

    def on_resize(self) -> None:
        self.rows = self._folded()

    def lay_out_again(self) -> None:
        """Shows the lines as they are now, from the place to which they were scrolled."""
        self.rows = self._folded()
        self.redraw()

    def _folded(self) -> Listed[Text]:
        if (width := self.size.width - MARGINS) < 2:
            return Listed()
        return Listed([piece for line in self._lines(width) for piece in hang(line, width)])


class Details(Pager):
    """Shows the details of the row under a list's cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [*keys.DETAILS]

    def __init__(self, rows: RowList[Any]) -> None:
        super().__init__()
        self._list = rows

    def action_step(self, rows: int) -> None:
        self._list.action_move(rows)

    def action_close_details(self) -> None:
        self.display = False
        self.query_ancestor("Pane").remove_class("-details")
        self.screen.set_focus(self._list)


def section(title: str, lines: Iterable[Text]) -> list[Text]:
    """Returns a title over the indented lines, or nothing if there are no lines."""
    body = [Text.assemble("  ", line) for line in lines]
    return [Text(), Text(title, "bold"), *body] if body else []


def fields(values: Mapping[str, object]) -> list[Text]:
    """Returns names and values in two columns, without the values that are None."""
    given = {plain(name).plain: value for name, value in values.items() if value is not None}
    width = max(map(len, given), default=0)
    return [
        Text.assemble((f"{name:<{width}}  ", MUTED), escape_controls(str(value)[:TEXT_LIMIT]))
        for name, value in given.items()
    ]


def record_fields(values: Mapping[str, object]) -> list[Text]:
    """Returns the `fields` of one of Crenel's own records, with its times in the user's zone."""
    times = {name: in_local_zone(str(values[name])) for name in _TIMES if values.get(name)}
    return fields({**values, **times})


def text_block(text: str) -> list[Text]:
    lines = text[:TEXT_LIMIT].replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    shown = [Text(escape_controls(line.expandtabs())) for line in lines]
    if len(text) > TEXT_LIMIT:
        shown.append(Text(f"… and {len(text) - TEXT_LIMIT:,} more characters", MUTED))
    return shown


def json_block(value: object) -> list[Text]:
    lines = text_block(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())
    for line in lines:
        JSONHighlighter().highlight(line)
        line.spans = [
            span._replace(style=_JSON_COLOURS.get(str(span.style), "")) for span in line.spans
        ]
    return lines


def pretty(text: str) -> list[Text]:
    """Returns the text's lines, indented and coloured if it is JSON."""
    try:
        return json_block(orjson.loads(text))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return text_block(text)
