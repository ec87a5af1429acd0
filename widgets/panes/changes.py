"""Shows the Changes pane: a run's steps or files on the left, and the diff of one on the right."""

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, cast

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from ...engine.record.runs import Run
from ...engine.view.approval_selection import SETTLE_SECONDS
from ...engine.view.rows import RowFilter
from ...engine.view.steps import Note, StepRow, StepRows
from ..controls.notice import Notice
from ..controls.row_list import RowList
from ..formatting import change_text
from ..keys import key
from . import planners
from .base import RunPane

if TYPE_CHECKING:  # Importing it would delay the first screen.
    from ...engine.view.step_reader import StepReader

# From this width on the diff is beside the list. Below it, and from this height on, it is beneath.
BESIDE, BENEATH = 88, 14
# An undo at a shell is seen this late at worst.
CHECK_SECONDS = 1

NO_CHECKPOINTS = """This run has no checkpoints.

It was started without them, or they were removed to keep the store under its cap."""

# What works while the focus is in the diff. The diff has its own filter, search and copy.
_SHARED = {"undo_row", "undo_later", "redo", "next_view", "hunk", "page_diff"}


class ChangesPane(RunPane[StepRow]):
    """Lists the steps, and starts an undo or redo of the row under the cursor."""

    # Not U and R: without its Shift, R would allow a request for the rest of the run.
    BINDINGS: ClassVar[list[BindingType]] = [
        key("x", "undo_row", "Undo the file, the step or the whole run", "undo"),
        key("b", "undo_later", "Undo every step after this one"),
        key("X", "redo", "Redo what was last undone", "redo"),
        key("v", "next_view", "Switch between steps and the whole run's files", "view"),
        key("}", "hunk(1)", "Go to the diff's next hunk", "hunk"),
        key("{", "hunk(-1)", "Go to the diff's previous hunk"),
        key(">", "page_diff(1)", "A page down in the diff"),
        key("<", "page_diff(-1)", "A page up in the diff"),
        key("space", "fold", "Fold or unfold the step"),
        key("h,left", "fold(True)", "Fold the step"),
        key("l,right", "fold(False)", "Unfold the step, or go into the diff"),
    ]

    follows = "head"
    fields = ("change", "by", "undone")
    example = "text  !without  change:deleted  by:outside  undone:no"

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.by_file = False
        self._reader: StepReader | None = None
        self._folds: dict[int | str, bool] = {}
        self._listing: object = None
        self._key: object = None
        """These two tell which row the cursor was last on, and in which reading of the history."""
        self._steady_from = 0.0
        """When the person will have had time to see the row that slid under the cursor."""

    @property
    def _rows(self) -> StepRows:
        """Returns the list's rows, which have this type only while there are any."""
        return cast(StepRows, self.list.rows)

    def compose(self) -> ComposeResult:
        from .confirmation import Confirmation
        from .diff import DiffPane

        self.diff, self.confirmation = DiffPane(self.list), Confirmation(self._confirmation_toggled)
        yield from (Vertical(*super().compose(), id="steps"), self.diff, self.confirmation)

    def rows_of(self, run: Run, query: RowFilter) -> StepRows:
        from ...engine.view.step_reader import StepReader

        if not self._reader or self._reader.history.run_id != run.id:
            self._reader, self._folds = StepReader(run.id), {}
        return StepRows(self._reader, self.by_file, query, self._folds)

    def reload(self) -> None:
        self.confirmation.action_close()
        self.diff.show(None)
        self._key = None
        super().reload()

    def nothing_yet(self) -> str:
        if not (self._reader and self._reader.history.exists()):
            return NO_CHECKPOINTS
        if self.live:
            return "Nothing has changed so far.\nEach step appears here as it ends."
        return "This run left the workspace as it was."

    def mode(self) -> list[str]:
        return ["by file"] if self.by_file else ["by step", *super().mode()]

    def subtitle(self) -> str:
        return self.diff.subtitle() if self.has_class("-in-diff") else super().subtitle()

    def draw(self, row: StepRow, width: int) -> Sequence[Text]:
        if not row.entry:
            return [change_text.group_row(row.group, self._rows.is_folded(row.group), width)]
        counts = row.file and self._rows.counts(row.group, row.file)
        if row.file and not counts:
            self.list.wake()
        return [change_text.entry_row(row.entry, counts, width)]

    def text_to_copy(self, row: StepRow) -> str:
        if isinstance(row.entry, Note):
            return row.entry.text
        return row.entry.path if row.entry else row.group.title

    def take_focus(self) -> None:
        if self.has_class("-in-diff") and self.list.rows.numbers:
            self.diff.take_focus()
        else:
            super().take_focus()

    async def go_to_step(self, number: int) -> None:
        self.by_file, self.filter_text = False, ""
        self.reload()
        self.screen.set_focus(self.list)
        await self.list.finish_reading()
        if self.list.rows.numbers and (found := self._rows.number_of_step(number)) is not None:
            self.list.go_to(found, centre=True)
            if self.has_class("-alone"):
                self.action_open()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if self.has_class("-confirming"):
            return False
        return self.screen.focused is self.list or action in _SHARED

    def action_open(self) -> None:
        if self.list.rows.numbers:
            self.list.pause()
            self.diff.take_focus()

    def action_next_view(self) -> None:
        self.by_file = not self.by_file
        self.reload()
        self.screen.set_focus(self.list)

    def action_hunk(self, direction: int) -> None:
        self.list.pause()
        self.diff.go_to_hunk(direction)

    def action_page_diff(self, direction: int) -> None:
        self.list.pause()
        self.diff.list.action_page(direction)

    def action_fold(self, folded: bool | None = None) -> None:
        if not (row := self.list.current):
            return
        was = self._rows.is_folded(row.group)
        if folded is False and not was:
            self.action_open()
            return
        self._rows.fold(row.group, not was if folded is None else folded)
        self.list.go_to(self._rows.number_of(row.group.key) or 0)
        self.list.redraw()

    def action_undo_row(self) -> None:
        if not (row := self._row_seen()):
            return
        group, file = row.group, row.file
        what = f"step {group.number}" if group.number else "the whole run"
        if group.outside or (file and file.by == "outside"):
            self._refuse("This came from outside the sandbox, so undo leaves it alone")
        elif isinstance(row.entry, Note):
            own = f"This is undone only with {what}. Press x on that row"
            self._refuse("No checkpoint holds this folder" if row.entry.kind == "left out" else own)
        elif file:
            self._propose(f"Undo {file.path}, in {what}", group.number, paths=(file.path,))
        else:
            calls = group.step and group.step.tool_calls
            title = f"Undo {what}: {group.title}" if calls else f"Undo {what}"
            self._propose(title, group.number)

    def action_undo_later(self) -> None:
        if not (row := self._row_seen()):
            return
        if number := row.group.number:
            self._propose(f"Undo every step after step {number}", None, after=number)
        else:
            self._refuse("Choose the step to go back to")

    def action_redo(self) -> None:
        if self.run and (self.list.rows.numbers or self.run.metadata.get("copy_id")):
            self.confirmation.propose(
                "Redo what was last undone", partial(planners.redo, self.run.id)
            )

    def propose_undo_all(self) -> None:
        """Shows what `crenel undo` would: the run's latest apply, or else all of its steps."""
        self._propose("Undo the whole run", None)

    def on_mount(self) -> None:
        self._timer = self.set_interval(CHECK_SECONDS, self._check, pause=True)

    def on_show(self) -> None:
        self._timer.resume()

    def on_hide(self) -> None:
        self._timer.pause()

    def on_resize(self) -> None:
        self.set_class(self.size.width < BESIDE, "-stacked")
        self.set_class(self.size.width < BESIDE and self.size.height < BENEATH, "-alone")

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget.has_focus and event.widget is not self.confirmation:
            self.set_class(event.widget is not self.list, "-in-diff")
            if event.widget is not self.list:
                # A new step must not take the place of the diff that is being read.
                self.list.pause()
            self.post_message(RowList.Moved())

    def on_row_list_moved(self) -> None:
        row = self.list.current
        self.set_class(not (row or self.filter_text or self.list.rows.is_behind()), "-empty")
        self.diff.show(row)
        listing, key = (self._rows.listing, row.key) if row else (None, None)
        if key != self._key:
            slid = self._key and listing is not self._listing
            self._steady_from = time.monotonic() + SETTLE_SECONDS if slid else 0
        self._listing, self._key = listing, key

    def on_confirmation_done(self) -> None:
        self.list.wake()

    def _confirmation_toggled(self) -> None:
        self.set_class(self.confirmation.display, "-confirming")
        if self.confirmation.display:
            self.list.pause()
        elif self.screen.focused is self.confirmation:
            self.take_focus()

    def _check(self) -> None:
        if self.list.rows.is_behind():
            self.list.wake()

    def _row_seen(self) -> StepRow | None:
        """Returns the row to act on, unless it came under the cursor too lately to be seen."""
        self.on_row_list_moved()
        if time.monotonic() < self._steady_from:
            self._refuse("Not undone: this row only just appeared. Press again")
            return None
        in_diff = self.screen.focused is not self.list
        return (in_diff and self.diff.row_at_cursor) or self.list.current

    def _refuse(self, why: str) -> None:
        self.post_message(Notice(why, failed=True))

    def _propose(
        self, title: str, step: int | None, after: int | None = None, paths: tuple[str, ...] = ()
    ) -> None:
        if self.run:
            self.confirmation.propose(
                title, partial(planners.undo, self.run.id, step, after, paths)
            )
