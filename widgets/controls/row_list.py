"""Shows the list of every pane. It draws only the rows on screen, however many there are."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.cache import LRUCache
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from ...engine.record.schema import DAMAGE, DAMAGED_LINE
from ...engine.util.errors import CrenelError
from ...engine.view.rows import Listed, Rows, Throttle
from .. import keys
from ..formatting.styled_text import MUTED, fold, plain, strip, wrap
from .app_access import app_of
from .viewport import ListEnd, Viewport

# While reading goes on, the screen is brought up to date this often.
REPAINT_SECONDS = 0.15
# A few screens of drawn rows.
CACHED_ROWS = 300
WHEEL_ROWS = 3
# The cursor's mark on the left; the sign of a cut and the scroll bar on the right.
MARGINS = 3

UNREADABLE = (OSError, CrenelError)


def why_unreadable(error: Exception) -> str:
    return str(error) if isinstance(error, UNREADABLE) else f"A stored file is damaged: {error!r}"


class RowList[T](Widget, can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [*keys.MOVING]
    COMPONENT_CLASSES: ClassVar[set[str]] = {"row-list--cursor", "row-list--mark"}
    has_cursor = shows_cursor = True
    shows_cursor_unfocused = True

    class Moved(Message):
        """The cursor, the rows or their number has changed."""

    def __init__(
        self, draw: Callable[[T, int], Sequence[Text]], empty: Callable[[], str] = str
    ) -> None:
        super().__init__()
        self.rows: Rows[T] = Listed()
        self.viewport = Viewport()
        self.wrap = False
        self.shift = 0
        self.highlights: Sequence[str] = ()
        self.problem = ""
        """Why the rows cannot be read, if they cannot."""
        self._draw, self._empty = draw, empty
        self._drawn: LRUCache[int, list[Strip]] = LRUCache(CACHED_ROWS)
        self._screen_lines: list[tuple[int, int]] = []
        self._numbers_shown = range(0)
        self._woken, self._caught_up = asyncio.Event(), asyncio.Event()
        self._caught_up.set()

    @property
    def current(self) -> T | None:
        self.viewport.settle(self.rows.numbers)
        return self.rows[self.viewport.cursor] if self.rows.numbers else None

    def load(self, open_rows: Callable[[], Rows[T]], stuck: ListEnd | None) -> None:
        self.rows.close()
        self.rows, self.viewport, self.problem = Listed[T](), Viewport(stuck=stuck), ""
        try:
            self.rows = open_rows()
        except UNREADABLE as error:
            self.problem = str(error)
        self.read()
        self.wake()
        self._numbers_shown = self.rows.numbers
        self.redraw()

    def read(self) -> bool:
        """Does one step of reading, with the cursor kept on its row. Returns whether more waits."""
        try:
            bookmark = None if self.viewport.stuck else self.rows.bookmark(self.viewport.cursor)
            more = self.rows.advance()
        except UNREADABLE as error:
            self.problem = str(error)
            return False
        if bookmark:
            moved = bookmark() - self.viewport.cursor
            self.viewport.cursor += moved
            self.viewport.top += moved
        return more

    async def finish_reading(self) -> None:
        await self._caught_up.wait()

    def wake(self) -> None:
        """Looks for new rows."""
        self._caught_up.clear()
        self._woken.set()

    def redraw(self) -> None:
        self._drawn.clear()
        self._moved()

    def go_to(self, number: int, *, centre: bool = False) -> None:
        self.viewport.cursor, self.viewport.stuck = number, None
        if centre and number not in dict(self._screen_lines):
            self.viewport.top = number - self.size.height // 2
        self._moved()

    def reveal(self, last: int) -> None:
        """Scrolls towards row `last`, as far as keeps the cursor on screen."""
        cursor, self.viewport.cursor = self.viewport.cursor, last
        self.lay_out()
        self.go_to(cursor)

    def pause(self) -> None:
        """Keeps the cursor on its row when new ones come."""
        if self.viewport.stuck:
            self.go_to(self.viewport.cursor)

    def action_move(self, rows: int) -> None:
        self.viewport.settle(self.rows.numbers)
        if not (rows > 0 and self.viewport.stuck == "tail"):
            self.go_to(self.viewport.cursor + rows)

    def action_page(self, direction: int) -> None:
        self._scroll_rows(direction * max(1, len(dict(self._screen_lines)) - 1))

    def action_stick(self, end: ListEnd) -> None:
        self.viewport.stuck = end
        self._moved()

    def on_mount(self) -> None:
        self.run_worker(self._keep_reading)

    def on_unmount(self) -> None:
        self.rows.close()
        self.rows = Listed()

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._scroll_rows(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._scroll_rows(-WHEEL_ROWS)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._drag(event)

    def on_click(self, event: events.Click) -> None:
        if not self._drag(event) and self.has_cursor and event.y < len(self._screen_lines):
            self.go_to(self._screen_lines[event.y][0])
            if event.chain == 2:
                app_of(self).simulate_key("enter")

    def lay_out(self) -> list[tuple[int, int]]:
        """Returns, for each line that the next repaint shows, its row and its line in that row."""
        return self.viewport.lay_out(
            self.rows.numbers, self.size.height, lambda number: len(self._row(number))
        )

    def render_lines(self, crop: Region) -> list[Strip]:
        self._screen_lines = self.lay_out()
        if not self.has_cursor:
            self.viewport.cursor = self.viewport.top
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        if y >= len(self._screen_lines):
            return self._blank_line(y)
        number, line = self._screen_lines[y]
        shown = self.shows_cursor and (self.shows_cursor_unfocused or self.has_focus)
        selected = shown and number == self.viewport.cursor
        style = self.get_component_rich_style("row-list--cursor") if selected else self.rich_style
        mark = self.get_component_rich_style("row-list--mark", partial=True)
        text, room = self._row(number)[line].crop(self.shift), self.size.width - MARGINS
        return Strip(
            [
                Segment("▌" if selected else " ", style + mark),
                *text.apply_style(style).adjust_cell_length(room, style),
                Segment("…" if text.cell_length > room else " ", style),
                Segment("┃" if y in self._thumb() else " ", self.rich_style + mark),
            ]
        )

    def _blank_line(self, y: int) -> Strip:
        text = Text()
        if not self._screen_lines:
            message = self.problem or ("Reading…" if self._woken.is_set() else self._empty())
            lines = Text("\n").join(map(plain, message.split("\n")))
            wrapped = wrap(lines, self.size.width, "center")
            if 0 <= (line := y - (self.size.height - len(wrapped)) // 2) < len(wrapped):
                text = Text(wrapped[line].plain, MUTED)
        blank = strip(text).apply_style(self.rich_style)
        return blank.adjust_cell_length(self.size.width, self.rich_style)

    def _row(self, number: int) -> list[Strip]:
        if (drawn := self._drawn.get(number)) is None:
            width = max(self.size.width - MARGINS, 1)
            try:
                lines = [line.copy() for line in self._draw(self.rows[number], width)]
            except (*DAMAGE, *UNREADABLE):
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

    def _drag(self, event: events.MouseEvent) -> bool:
        """Returns whether the mouse is on the scroll bar."""
        if on_bar := event.x >= self.size.width - 2:
            numbers = self.rows.numbers
            self.go_to(numbers.start + len(numbers) * event.y // max(self.size.height - 1, 1))
        return on_bar

    def _scroll_rows(self, rows: int) -> None:
        if self.has_cursor:
            self.viewport.top += rows
        self.action_move(rows)

    def _moved(self) -> None:
        self.viewport.settle(self.rows.numbers)
        self.refresh()
        self.post_message(self.Moved())

    async def _keep_reading(self) -> None:
        while await self._woken.wait():
            throttle, painted = Throttle(), time.monotonic()
            while self.read() or await self._fetch():
                has_news = self.rows.numbers or self._numbers_shown
                if has_news and time.monotonic() - painted > REPAINT_SECONDS:
                    self._show_new_rows()
                    painted = time.monotonic()
                await throttle.rest_if_due(hidden=not self.is_on_screen)
            self._woken.clear()
            self._caught_up.set()
            self._show_new_rows()

    async def _fetch(self) -> bool:
        """Returns whether there was anything to fetch."""
        rows = self.rows
        try:
            if not rows.is_behind():
                return False
            if rows.numbers:  # What has been read does not wait for what is slow to fetch.
                self._show_new_rows()
            await asyncio.to_thread(rows.fetch)
        except (*DAMAGE, *UNREADABLE) as error:
            if rows is self.rows:
                self.problem = why_unreadable(error)
                self.read()
            return rows is not self.rows
        if rows is self.rows:
            self.problem = ""
        return True

    def _show_new_rows(self) -> None:
        numbers, before = self.rows.numbers, self._numbers_shown
        self._numbers_shown = numbers
        if not (numbers and self.rows.constant):
            self.redraw()
        elif numbers != before:
            self._moved()
        else:
            self.post_message(self.Moved())
