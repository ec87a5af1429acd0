"""Shows what the terminal of a full-screen program has on it now, without attaching to it."""

from collections.abc import Sequence
from contextlib import aclosing
from functools import partial

from rich.text import Text
from textual.message import Message

from ...engine.control import client
from ...engine.control.messages import LiveScreen, Status
from ...engine.record.runs import Run
from ...engine.view.rows import Listed, RowFilter, parse_filter
from ..controls.list_line import MARGINS
from ..controls.row_list import UNREADABLE
from ..formatting.screen_text import fitted
from .base import RunPane


class ScreenPane(RunPane[Text]):
    noun = "line"

    class Toggled(Message):
        """The watched run has begun to have a screen, or has one no longer."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.list.shows_cursor = False
        self._watched: str | None = None
        self._picture: LiveScreen | None = None
        self._problem = ""

    def watch_run(self, run: Run | None) -> None:
        """Has this run's supervisor send its screen, which costs it work. None ends that."""
        if (run_id := run.id if run and run.state == "running" else None) != self._watched:
            self._watched, self._picture, self._problem = run_id, None, ""
            self.run_worker(partial(self._receive, run_id), group="screen", exclusive=True)

    def has_screen(self) -> bool | None:
        """Returns whether the watched run has a screen, or None until its supervisor has said."""
        if self._picture:
            return bool(self._picture["rows"])
        return None if self._watched and not self._problem else False

    def rows_of(self, run: Run, query: RowFilter) -> Listed[Text]:
        if not (self._picture and self.size):
            return _Lines()
        lines = fitted(self._picture, self.size.width - MARGINS, self.size.height)
        return _Lines([line for line in lines if query.matches(line.plain, {})])

    def draw(self, row: Text, width: int) -> Sequence[Text]:
        return [row]

    def describe(self, row: Text) -> Sequence[Text]:
        return [row]

    def text_to_copy(self, row: Text) -> str:
        return "\n".join(self.list.rows[at].plain.rstrip() for at in self.list.rows.numbers)

    def nothing_yet(self) -> str:
        if not self.live:
            return "This run has ended.\n2 shows what it printed."
        if self.has_screen() is None:
            return ""
        return self._problem or "This command draws no screen.\n2 shows what it prints."

    def subtitle(self) -> str:
        if self.filter_text or self.search_text:
            return super().subtitle()
        return "live · i attaches" if self.has_screen() else ""

    def follow(self, run: Run | None, status: Status | None) -> None:
        super().follow(run, status)
        if self.list.rows.numbers and not self._picture:
            self.reload()

    async def action_open(self) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        await self.run_action("screen.act('attach')")

    def on_resize(self) -> None:
        self._show_picture()

    async def _receive(self, run_id: str | None) -> None:
        try:
            if run_id:
                async with aclosing(client.watch_screen(run_id)) as pictures:
                    async for picture in pictures:
                        before, self._picture = self.has_screen(), picture
                        self._show_picture()
                        if self.has_screen() != before:
                            self.post_message(self.Toggled())
        except UNREADABLE as error:
            self._picture, self._problem = None, f"Its screen cannot be shown: {error}"
            self._show_picture()
            self.post_message(self.Toggled())

    def _show_picture(self) -> None:
        if self.display and self.run:
            self.list.rows = self.rows_of(self.run, parse_filter(self.filter_text))
            self.list.redraw()


class _Lines(Listed[Text]):
    constant = True

    def matches(self, row: Text, query: RowFilter) -> bool:
        return query.matches(row.plain, {})
