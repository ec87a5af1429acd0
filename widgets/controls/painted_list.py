"""Paints the rows of a list that are on screen, and of those only the lines that have changed."""

import re
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual.cache import LRUCache
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from ...engine.record.schema import DAMAGE, DAMAGED_LINE
from ...engine.util.errors import CrenelError
from ...engine.view.rows import Listed, Rows
from ..formatting.styled_text import MUTED, fold, plain, strip, wrap
from .list_line import MARGINS, LineLook, LineStyles
from .viewport import Viewport

# A few screens of drawn rows.
CACHED_ROWS = 300

_BLANK = Strip([])


class PaintedList[T](Widget):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"row-list--cursor", "row-list--mark"}
    has_cursor = shows_cursor = True
    shows_cursor_unfocused = True

    def __init__(self, draw: Callable[[T, int], Sequence[Text]]) -> None:
        super().__init__()
        self.rows: Rows[T] = Listed()
        self.viewport = Viewport()
        self.wrap = False
        self.shift = 0
        self.highlights: Sequence[str] = ()
        self._draw = draw
        self._drawn: LRUCache[int, list[Strip]] = LRUCache(CACHED_ROWS)
        self._painted: dict[int, LineLook] = {}
        """What each line of the screen shows. While this is empty, all are to be painted."""
        self._may_differ = False
        self._screen_lines: list[tuple[int, int]] = []
        self._width, self._thumb_lines, self._styles = 0, range(0), LineStyles()
        self._message: dict[int, Strip] = {}

    def why_blank(self) -> str:
        """Returns what to say while there are no rows."""
        raise NotImplementedError

    def lay_out(self) -> list[tuple[int, int]]:
        """Returns, for each line that the next repaint shows, its row and its line in that row."""
        return self.viewport.lay_out(
            self.rows.numbers, self.size.height, lambda number: len(self._row(number))
        )

    def on_idle(self) -> None:
        """Repaints the lines that have changed. With a clock in one row, the rest stay."""
        if self._may_differ and self._painted and self.is_on_screen:
            self._arrange()
            width, height = self.size
            changed = [y for y in range(height) if self._look(y) != self._painted.get(y)]
            if changed:
                self.refresh(*(Region(0, y, width, 1) for y in changed))
        elif self._may_differ:
            self.refresh()
        self._may_differ = False

    def render_lines(self, crop: Region) -> list[Strip]:
        self._arrange()
        cursor = self.get_component_rich_style("row-list--cursor")
        mark = self.get_component_rich_style("row-list--mark", partial=True)
        self._styles = LineStyles(self.rich_style, cursor, mark)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        self._painted[y] = look = self._look(y)
        return look.paint(self._width, self._styles)

    def _arrange(self) -> None:
        self._screen_lines, self._width = self.lay_out(), self.size.width
        if not self.has_cursor:
            self.viewport.cursor = self.viewport.top
        self._thumb_lines = self._thumb() if self._screen_lines else range(0)
        self._message = {} if self._screen_lines else self._message_lines()

    def _look(self, y: int) -> LineLook:
        if y >= len(self._screen_lines):
            return LineLook(self._message.get(y, _BLANK))
        number, line = self._screen_lines[y]
        shown = self.shows_cursor and (self.shows_cursor_unfocused or self.has_focus)
        selected = shown and number == self.viewport.cursor
        return LineLook(self._row(number)[line], self.shift, selected, y in self._thumb_lines)

    def _message_lines(self) -> dict[int, Strip]:
        """Returns the lines of the message that stands in the middle of a list without rows."""
        lines = Text("\n").join(map(plain, self.why_blank().split("\n")))
        wrapped = wrap(lines, self.size.width - MARGINS, "center")
        first = (self.size.height - len(wrapped)) // 2
        return {y: strip(Text(line.plain, MUTED)) for y, line in enumerate(wrapped, first)}

    def _row(self, number: int) -> list[Strip]:
        if (drawn := self._drawn.get(number)) is None:
            width = max(self.size.width - MARGINS, 1)
            try:
                lines = [line.copy() for line in self._draw(self.rows[number], width)]
            except (*DAMAGE, OSError, CrenelError):
                lines = [Text(DAMAGED_LINE, "red")]
            for line in lines:
                for word in self.highlights:
                    line.highlight_regex(f"(?i){re.escape(word)}", "reverse yellow")
            if self.wrap:
                lines = [piece for line in lines for piece in fold(line, width)]
            lines = lines[: max(self.size.height, 1)]
            drawn = self._drawn[number] = [strip(line) for line in lines]
        return drawn

    def _thumb(self) -> range:
        numbers, height = self.rows.numbers, self.size.height
        shown = self._screen_lines[-1][0] - self.viewport.top + 1
        if shown >= len(numbers):
            return range(0)
        length = max(1, height * shown // len(numbers))
        start = (height - length) * (self.viewport.top - numbers.start) // (len(numbers) - shown)
        return range(start, start + length)
