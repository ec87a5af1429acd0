"""Shows the help page, which lists every key and what it does."""

from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from .. import keys
from ..controls.pager import Pager
from ..formatting.styled_text import KEY, fit
from .registry import key_groups

KEYS_WIDTH = 18
# The widest line of help fits in this.
COLUMN = 68


class Help(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.HELP]

    def open(self) -> None:
        self.border_title = "Keys"
        self.show(_lines)
        self.screen.set_focus(self)


def _group(title: str, bindings: list[Binding]) -> list[Text]:
    rows = [
        Text.assemble((f"  {' '.join(keys.names(each)):<{KEYS_WIDTH}}", KEY), each.tooltip)
        for each in bindings
    ]
    return [Text(title, "bold"), *rows, Text()]


def _lines(width: int) -> list[Text]:
    lines = [line for title, group in key_groups().items() for line in _group(title, group)]
    if width < 2 * COLUMN:
        return lines
    middle = lines.index(Text(), len(lines) // 2 - 4) + 1
    pairs = zip_longest(lines[:middle], lines[middle:], fillvalue=Text())
    return [Text.assemble(fit(left, width // 2), right) for left, right in pairs]
