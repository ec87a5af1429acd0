"""Defines what all panes share: a list with a filter, a search, details and copying."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.content import Content

from ...engine.control.messages import Status
from ...engine.record.runs import Run
from ...engine.record.schema import DAMAGE, DAMAGED_LINE
from ...engine.util.text import counted, escape_controls
from ...engine.view.rows import Listed, RowFilter, Rows, Throttle, parse_filter
from .. import keys
from ..controls import clipboard
from ..controls.list_line import MARGINS
from ..controls.notice import Notice
from ..controls.pager import Details
from ..controls.prompt import Ask, Prompt
from ..controls.row_list import UNREADABLE, RowList
from ..controls.text_block import TextBlock
from ..controls.viewport import ListEnd

NO_RUNS = """There are no runs yet.

See one at work:  crenel demo
Start your own:  crenel run -- COMMAND"""


class Pane[T](Vertical):
    """Shows rows of type `T`. A subclass says how to open, draw and describe them."""

    BINDINGS: ClassVar[list[BindingType]] = [*keys.LISTS]

    noun = "row"
    fields: tuple[str, ...] = ()
    """The names that `name:value` may use in the filter."""
    example = ""
    follows: ListEnd = "tail"
    """The end at which new rows come."""
    headed_from = 6
    """With fewer rows than this, the pane gives them all to its list."""

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.list = RowList[T](self.draw, self._why_empty)
        self.filter_text = self.search_text = ""
        self._heading = TextBlock(self._draw_heading)
        self._details = Details(self.list)
        self._detailed: T | None = None

    def open_rows(self, query: RowFilter) -> Rows[T]:
        """Returns the rows that match the filter."""
        raise NotImplementedError

    def draw(self, row: T, width: int) -> Sequence[Text]:
        """Returns the row's lines in the list."""
        raise NotImplementedError

    def describe(self, row: T) -> Sequence[Text]:
        """Returns the row's details."""
        raise NotImplementedError

    def empty(self) -> str:
        """Returns the advice to show while the view has no rows."""
        raise NotImplementedError

    def heading(self, width: int) -> Sequence[Text]:
        return ()

    def starts_at(self) -> ListEnd | None:
        return self.follows

    def mode(self) -> list[str]:
        """Returns the words that end the subtitle."""
        return []

    def text_to_copy(self, row: T) -> str:
        return "\n".join(line.plain for line in self.describe(row))

    def compose(self) -> ComposeResult:
        yield self._heading
        yield self.list
        yield self._details

    def reload(self) -> None:
        self.workers.cancel_group(self, "search")  # pyright: ignore[reportUnknownMemberType]
        query = parse_filter(self.filter_text, self.fields)
        self.list.load(lambda: self.open_rows(query), self.starts_at())
        self._highlight()

    def take_focus(self) -> None:
        self.screen.set_focus(self._details if self._details.display else self.list)

    def set_filter(self, text: str) -> None:
        if text != self.filter_text:
            self.filter_text = text
            self.reload()

    def show_details(self) -> None:
        self.list.pause()
        self.add_class("-details")
        self._details.display, self._detailed = True, None
        self._update_details()
        self.take_focus()

    def close_details(self) -> None:
        if self._details.display:
            self._details.action_close_details()

    async def find(self, query: RowFilter, direction: int) -> bool:
        """Moves to the next match, going round the end as editors do."""
        await self.list.finish_reading()
        rows, throttle = self.list.rows, Throttle()
        ordered = rows.numbers[::direction]
        after = ordered.index(self.list.viewport.cursor) + 1 if ordered else 0
        for stretch in (ordered[after:], ordered[:after]):
            for start in range(0, len(stretch), rows.search_step):
                with suppress(*DAMAGE, IndexError, *UNREADABLE):
                    found = rows.first_match(stretch[start : start + rows.search_step], query)
                    if found is not None:
                        self.list.go_to(found, centre=True)
                        return True
                await throttle.rest_if_due()
        return False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action == "copy" or self.screen.focused is not self._details

    def action_open(self) -> None:
        self.action_inspect()

    def action_inspect(self) -> None:
        if self.list.rows.numbers:
            self.show_details()

    def action_filter(self) -> None:
        ask = Ask("Filter", self.filter_text, self.example, typed=self.set_filter)
        self.screen.query_one(Prompt).ask(ask)

    def action_search(self) -> None:
        ask = Ask("Search", "", "then n and N", self._set_search, lambda _: self.action_find(1))
        self.screen.query_one(Prompt).ask(ask)

    def action_find(self, direction: int) -> None:
        if self.search_text:
            self.run_worker(partial(self._search, direction), group="search", exclusive=True)
        elif self.filter_text:
            self.list.action_move(direction)

    def action_follow(self) -> None:
        if self.list.viewport.stuck == self.follows:
            self.list.pause()
        else:
            self.list.action_stick(self.follows)

    def action_back(self) -> None:
        if self._details.display:
            self.close_details()
        elif self.search_text:
            self._set_search("")
        else:
            self.set_filter("")

    def action_copy(self) -> None:
        with suppress(*DAMAGE, *UNREADABLE):
            if (row := self.list.current) is not None:
                self.run_worker(clipboard.copy(self, self.text_to_copy(row)))

    def on_row_list_moved(self) -> None:
        self._heading.redraw()
        if (subtitle := self.subtitle()) != self.border_subtitle:
            self.border_subtitle = Content(subtitle)
        if self._details.display:
            self._update_details()

    def subtitle(self) -> str:
        numbers, viewport = self.list.rows.numbers, self.list.viewport
        place = counted(len(numbers), self.noun)
        if numbers and viewport.stuck != "tail":
            place = f"{viewport.cursor - numbers.start + 1:,} of {len(numbers):,}"
        parts = [
            self.filter_text and f"filter: {self.filter_text}",
            self.search_text and f"search: {self.search_text}",
            place,
            *self.mode(),
        ]
        return escape_controls(" · ".join(filter(None, parts)))

    def extend_details(self, row: T, more: Sequence[Text]) -> None:
        """Adds lines that took a while to fetch, if the row's details are still shown."""
        if self._details.display and row == self._detailed:
            lines = [*self.describe(row), *more]
            self._details.show(lambda _: lines)

    def detailed(self, row: T) -> None:
        """Is called when a row's details have come on screen."""

    def _update_details(self) -> None:
        try:
            if (row := self.list.current) == self._detailed:
                return
            self._detailed, lines = row, () if row is None else self.describe(row)
        except (*DAMAGE, *UNREADABLE):
            self._detailed, lines = None, [Text(DAMAGED_LINE, "red")]
        self._details.show(lambda _: lines)
        if self._detailed is not None:
            self.detailed(self._detailed)

    def _draw_heading(self, width: int) -> list[Text]:
        lines = () if 0 < self.size.height < self.headed_from else self.heading(width - MARGINS)
        return [Text.assemble(" ", line) for line in lines]

    def _why_empty(self) -> str:
        return "Nothing matches the filter.\nEsc clears it." if self.filter_text else self.empty()

    def _set_search(self, text: str) -> None:
        self.workers.cancel_group(self, "search")  # pyright: ignore[reportUnknownMemberType]
        self.search_text = text
        self._highlight()

    def _highlight(self) -> None:
        texts = (self.filter_text, self.search_text)
        self.list.highlights = [w for text in texts for w in parse_filter(text, self.fields).words]
        self.list.redraw()

    async def _search(self, direction: int) -> None:
        if not await self.find(parse_filter(self.search_text, self.fields), direction):
            self.post_message(Notice(f"Nothing matches {self.search_text}", failed=True))


class RunPane[T](Pane[T]):
    """Shows the selected run. It reads nothing until it is on screen."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.run: Run | None = None
        self.status: Status | None = None

    def rows_of(self, run: Run, query: RowFilter) -> Rows[T]:
        raise NotImplementedError

    def nothing_yet(self) -> str:
        raise NotImplementedError

    @property
    def live(self) -> bool:
        return self.run is not None and self.run.state == "running"

    def follow(self, run: Run | None, status: Status | None) -> None:
        """Updates the pane. It is called whenever the run may have changed, while on screen."""
        before, self.run, self.status = self.run, run, status
        if (before and before.id) == (run and run.id):
            self.list.wake()
        else:
            self.reload()

    def open_rows(self, query: RowFilter) -> Rows[T]:
        return self.rows_of(self.run, query) if self.run else Listed()

    def empty(self) -> str:
        return self.nothing_yet() if self.run else NO_RUNS

    def mode(self) -> list[str]:
        if not self.live:
            return []
        return ["following" if self.list.viewport.stuck == self.follows else "paused: f follows"]
