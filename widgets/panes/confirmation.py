"""Shows what an undo, a redo or an apply would do, and does exactly that if the person agrees."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.record.schema import DAMAGE
from .. import keys
from ..controls import clipboard
from ..controls.app_access import app_of
from ..controls.notice import Notice, report_outcome
from ..controls.pager import Pager
from ..controls.row_list import UNREADABLE, why_unreadable
from ..formatting.styled_text import MUTED, hint, plain

# More paths than anyone reads before answering.
LISTED = 200


class Proposal(NamedTuple):
    """Holds a plan as the person sees it, and what each answer does."""

    lines: list[Text]
    carry_out: Callable[[], str] | None = None
    """Blocks, and returns what it did or raises CrenelError. None if there is nothing to do."""
    command: str = ""
    """A command for a shell that gets past a conflict."""
    others: Mapping[str, tuple[str, "Callable[[], Proposal]"]] = MappingProxyType({})
    """The title and the planner of each other way that a key asks for, by the way's name."""
    title: str = ""
    """Replaces the title that was shown during the planning."""


class Confirmation(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.CONFIRMING]

    class Done(Message):
        """Says that the workspace may have changed."""

    def __init__(self, toggled: Callable[[], None]) -> None:
        """Starts closed. `toggled` is called on opening and closing, before any other key acts."""
        super().__init__()
        self._toggled = toggled
        self._proposal = Proposal([])
        self._working = False

    def propose(self, title: str, planner: Callable[[], Proposal]) -> None:
        """Opens with the focus, and calls `planner` in a thread. Until then, `y` does nothing."""
        if self._working:
            self.post_message(Notice("An undo, redo or apply is still at work", failed=True))
            return
        self._proposal = Proposal([])
        self.show(lambda _: [plain(title, "bold"), Text("Comparing with the workspace…", MUTED)])
        self.screen.set_focus(self)
        self._toggled()
        self.run_worker(partial(self._plan, title, planner), group="plan", exclusive=True)

    def action_close(self) -> None:
        if self.display:
            self.workers.cancel_group(self, "plan")  # pyright: ignore[reportUnknownMemberType]
            self._proposal, self.display = Proposal([]), False
            self._toggled()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        _, carry_out, command, others, _ = self._proposal
        if action == "other_way":
            return parameters[0] in others
        return bool({"confirm": carry_out, "copy": command}.get(action, True))

    def action_other_way(self, name: str) -> None:
        self.propose(*self._proposal.others[name])

    def action_confirm(self) -> None:
        async def perform(act: Callable[[], str]) -> None:
            await report_outcome(self, act)
            self._working = False
            self.post_message(self.Done())

        if act := self._proposal.carry_out:
            self._working = True
            self.action_close()
            self.post_message(Notice("Working…", sticky=True))
            self.run_worker(perform(act))

    def action_copy(self) -> None:
        self.run_worker(clipboard.copy(self, self._proposal.command))

    def on_blur(self) -> None:
        """Drops the plan when the focus moves on, but not for the palette or another window."""
        if app_of(self).app_focus and self.screen.focused is not self:
            self.action_close()

    async def _plan(self, title: str, planner: Callable[[], Proposal]) -> None:
        try:
            self._proposal = await asyncio.to_thread(planner)
        except (*DAMAGE, *UNREADABLE) as error:
            why = plain(why_unreadable(error), "red")
            self._proposal = Proposal([why, hint("escape", "close", name="esc")])
        title, lines = self._proposal.title or title, self._proposal.lines
        self.show(lambda _: [plain(title, "bold"), *lines])
        self.refresh_bindings()
