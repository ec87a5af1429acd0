"""Shows what an undo or a redo would do, and does exactly that if the person agrees."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message
from textual.worker import Worker

from ...engine.record.schema import DAMAGE
from .. import keys
from ..controls import clipboard
from ..controls.app_access import app_of
from ..controls.notice import Notice, outcome
from ..controls.pager import Pager, section
from ..controls.row_list import UNREADABLE, why_unreadable
from ..formatting.styled_text import MUTED, badge, hint, plain

if TYPE_CHECKING:  # Importing it would delay the first screen.
    from ...engine.view.undo_preview import Proposal

_COLOURS = {"restore": "green", "revert": "yellow", "remove": "red", "git": "magenta"}


class Confirmation(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.CONFIRMING]

    class Planned(Message):
        """Says that the plan is on screen, so other keys may work now."""

    class Done(Message):
        """Says that the workspace may have changed."""

    def __init__(self, toggled: Callable[[], None]) -> None:
        """Starts closed. `toggled` is called on opening and closing, before any other key acts."""
        super().__init__()
        self._toggled = toggled
        self._carry_out: Callable[[], str] | None = None
        self._command = ""
        self._planner: Worker[Any] | None = None
        self._working = False

    def propose(self, title: str, plan: Callable[[], "Proposal"]) -> None:
        """Opens with the focus, and runs `plan` in a thread. Until that ends, `y` does nothing."""
        if self._working:
            self.post_message(Notice("An undo or redo is still at work", failed=True))
            return
        self._carry_out, self._command = None, ""
        self.show(lambda _: [plain(title, "bold"), Text("Comparing with the workspace…", MUTED)])
        self.screen.set_focus(self)
        self._toggled()
        self._planner = self.run_worker(partial(self._plan, title, plan))

    def close(self) -> None:
        if self.display:
            if self._planner:
                self._planner.cancel()
            self._carry_out, self.display = None, False
            self._toggled()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool({"confirm": self._carry_out, "copy": self._command}.get(action, True))

    def action_confirm(self) -> None:
        async def perform(act: Callable[[], str]) -> None:
            self.post_message(await outcome(act))
            self._working = False
            self.post_message(self.Done())

        if act := self._carry_out:
            self._working = True
            self.close()
            self.post_message(Notice("Working…", sticky=True))
            self.run_worker(perform(act))

    def action_copy(self) -> None:
        self.run_worker(clipboard.copy(self, self._command))

    def action_cancel(self) -> None:
        self.close()

    def on_blur(self) -> None:
        """Drops the plan when the focus moves on, but not for the palette or another window."""
        if app_of(self).app_focus and self.screen.focused is not self:
            self.close()

    async def _plan(self, title: str, plan: Callable[[], "Proposal"]) -> None:
        try:
            proposal = await asyncio.to_thread(plan)
        except (*DAMAGE, *UNREADABLE) as error:
            lines = [plain(why_unreadable(error), "red"), hint("escape", "close", name="esc")]
        else:
            lines = _lines(proposal)
            self._carry_out, self._command = proposal.carry_out, proposal.command
        self.show(lambda _: [plain(title, "bold"), *lines])
        self.post_message(self.Planned())


def _lines(proposal: "Proposal") -> list[Text]:
    close = hint("escape", "cancel" if proposal.carry_out else "close", name="esc")
    if proposal.conflicts:
        ways = [
            Text("If a later step is the cause, undo that one first."),
            Text("This leaves those as they are, and does the rest:"),
            plain(proposal.command, "cyan"),
            Text("With overwrite for skip, it saves the later edits and then replaces them."),
        ]
        return [
            Text.assemble(badge("CONFLICT", "red"), " Nothing was changed. ", close),
            *section("Conflicts", (plain(line, "red") for line in proposal.conflicts)),
            *section("Your options", ways),
        ]
    notes = [plain(note, "yellow") for note in proposal.notes]
    if not proposal.carry_out:
        return [Text.assemble("There is nothing to undo. ", close), *section("Note", notes)]
    changes = [plain(line) for _, line in proposal.changes]
    for line, (action, _) in zip(changes, proposal.changes, strict=True):
        line.stylize(_COLOURS.get(action, MUTED), 0, len(action) or None)
    return [
        Text.assemble(hint("y", "do it"), "  ", close),
        *section("Note", notes),
        *section(f"Will be: {proposal.summary}", changes),
        Text(),
        Text("What this replaces is saved first.", MUTED),
    ]
