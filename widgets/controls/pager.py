"""Shows text to scroll through, such as a row's details or the help."""

from collections.abc import Callable, Sequence

from rich.text import Text

from ...engine.view.lazy_rows import Listed
from ..formatting.styled_text import hang
from .app_access import app_of
from .row_list import MARGINS, RowList


class Pager(RowList[Text]):
    has_cursor = False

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

    def _folded(self) -> Listed[Text]:
        if (width := self.size.width - MARGINS) < 2:
            return Listed()
        console = app_of(self).console
        return Listed(
            [piece for line in self._lines(width) for piece in hang(line, width, console)]
        )
