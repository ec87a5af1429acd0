"""Shows the list of every pane: it reads the rows in steps, and moves a cursor through them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.message import Message

from ...engine.record.schema import DAMAGE
from ...engine.util.errors import CrenelError
from ...engine.view.rows import Listed, Rows, Throttle
from .. import keys
from .app_access import app_of
from .painted_list import PaintedList
from .viewport import ListEnd, Viewport

# While reading goes on, the screen is brought up to date this often.
REPAINT_SECONDS = 0.25
WHEEL_ROWS = 3

UNREADABLE = (OSError, CrenelError)


def why_unreadable(error: Exception) -> str:
    return str(error) if isinstance(error, UNREADABLE) else f"A stored file is damaged: {error!r}"


class RowList[T](PaintedList[T], can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [*keys.MOVING]

    class Moved(Message):
        """The cursor, the rows or their number has changed."""

    def __init__(
        self, draw: Callable[[T, int], Sequence[Text]], empty: Callable[[], str] = str
    ) -> None:
        super().__init__(draw)
        self.problem = ""
        """Why the rows cannot be read, if they cannot."""
        self._empty = empty
        self._numbers_shown = range(0)
        self._woken, self._caught_up = asyncio.Event(), asyncio.Event()
        self._caught_up.set()

    @property
    def current(self) -> T | None:
        self.viewport.settle(self.rows.numbers)
        return self.rows[self.viewport.cursor] if self.rows.numbers else None

    def load(self, open_rows: Callable[[], Rows[T]], stuck: ListEnd | None) -> None:
        self.rows.close()
        self._painted.clear()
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
        self._painted.clear()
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

    def why_blank(self) -> str:
        return self.problem or ("Reading…" if self._woken.is_set() else self._empty())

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
        self._may_differ = True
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
