"""Shows what an undo or a redo would do, and does exactly that if the person agrees."""

import asyncio
import shlex
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual.binding import BindingType
from textual.message import Message

from ...engine.record.schema import DAMAGE
from ...engine.util.errors import CrenelError
from ...engine.util.text import first_few
from ...engine.workspace.checkpoints.history import History
from ...engine.workspace.checkpoints.store import Store
from ...engine.workspace.diff.timeline import Selection
from .. import keys
from ..controls import clipboard
from ..controls.app_access import app_of
from ..controls.notice import Notice, report_outcome
from ..controls.pager import Pager, section
from ..controls.row_list import UNREADABLE, why_unreadable
from ..formatting.styled_text import MUTED, badge, hint, plain

if TYPE_CHECKING:  # Importing the planner takes 50 ms, which only an undo or redo should cost.
    from ...engine.workspace.undo.plan import Plan

# More paths than anyone reads before answering.
LISTED = 200

_COLOURS = {"restore": "green", "revert": "yellow", "remove": "red", "git": "magenta"}


class Confirmation(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.CONFIRMING]

    class Done(Message):
        """Says that the workspace may have changed."""

    def __init__(self, toggled: Callable[[], None]) -> None:
        """Starts closed. `toggled` is called on opening and closing, before any other key acts."""
        super().__init__()
        self._toggled = toggled
        self._carry_out: Callable[[], str] | None = None
        self._command = ""
        self._working = False

    def propose(self, title: str, run_id: str, selection: Selection | None) -> None:
        """Opens with the focus, and plans to undo the selection, or without one to redo.

        That takes a thread. Until it ends, `y` does nothing.
        """
        if self._working:
            self.post_message(Notice("An undo or redo is still at work", failed=True))
            return
        self._carry_out, self._command = None, ""
        self.show(lambda _: [plain(title, "bold"), Text("Comparing with the workspace…", MUTED)])
        self.screen.set_focus(self)
        self._toggled()
        self.run_worker(partial(self._plan, title, run_id, selection), group="plan")

    def action_close(self) -> None:
        if self.display:
            self.workers.cancel_group(self, "plan")  # pyright: ignore[reportUnknownMemberType]
            self._carry_out, self.display = None, False
            self._toggled()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool({"confirm": self._carry_out, "copy": self._command}.get(action, True))

    def action_confirm(self) -> None:
        async def perform(act: Callable[[], str]) -> None:
            await report_outcome(self, act)
            self._working = False
            self.post_message(self.Done())

        if act := self._carry_out:
            self._working = True
            self.action_close()
            self.post_message(Notice("Working…", sticky=True))
            self.run_worker(perform(act))

    def action_copy(self) -> None:
        self.run_worker(clipboard.copy(self, self._command))

    def on_blur(self) -> None:
        """Drops the plan when the focus moves on, but not for the palette or another window."""
        if app_of(self).app_focus and self.screen.focused is not self:
            self.action_close()

    async def _plan(self, title: str, run_id: str, selection: Selection | None) -> None:
        try:
            plan = await asyncio.to_thread(_make_plan, History(run_id), selection)
            command = _command(plan, selection) if plan.is_blocked else ""
            lines = await asyncio.to_thread(_lines, plan, command)
        except (*DAMAGE, *UNREADABLE) as error:
            lines = [plain(why_unreadable(error), "red"), hint("escape", "close", name="esc")]
        else:
            self._carry_out = partial(_carry_out, plan) if plan.has_work else None
            self._command = command
        self.show(lambda _: [plain(title, "bold"), *lines])
        self.refresh_bindings()


def _make_plan(history: History, selection: Selection | None) -> "Plan":
    from ...engine.workspace.undo.plan import plan_redo, plan_undo

    return plan_undo(history, Store(), selection) if selection else plan_redo(history, Store())


def _carry_out(plan: "Plan") -> str:
    """Returns what it did, or raises CrenelError."""
    from ...engine.workspace.undo.execute import carry_out

    if problems := carry_out(plan):
        raise CrenelError(f"The {plan.kind} is done, except for {first_few(problems, 3)}")
    return (
        f"Undone: {plan.tally()} · X redoes" if plan.kind == "undo" else f"Redone: {plan.tally()}"
    )


def _command(plan: "Plan", selection: Selection | None) -> str:
    """Returns the same for a shell, with an option that gets past a conflict."""
    step, after, paths, *_ = selection or Selection()
    words = ["crenel", plan.kind, plan.history.run_id[:8], "--on-conflict=skip"]
    words += [f"--step={step}"] if step else [f"--to={after}"] if after else []
    words += ["--", *(str(plan.history.workspace / path) for path in paths)] if paths else []
    return shlex.join(words)


def _lines(plan: "Plan", command: str) -> list[Text]:
    close = hint("escape", "cancel" if plan.has_work else "close", name="esc")
    if plan.is_blocked:
        ways = [
            Text("If a later step is the cause, undo that one first."),
            Text("This leaves those as they are, and does the rest:"),
            plain(command, "cyan"),
            Text("With overwrite for skip, it saves the later edits and then replaces them."),
        ]
        return [
            Text.assemble(badge("CONFLICT", "red"), " Nothing was changed. ", close),
            *section("Conflicts", (plain(line, "red") for line in plan.conflict_lines(LISTED))),
            *section("Your options", ways),
        ]
    notes = [plain(note, "yellow") for note in plan.notes()]
    if not plan.has_work:
        return [Text.assemble("There is nothing to undo. ", close), *section("Note", notes)]
    changes: list[Text] = []
    for action, line in plan.change_lines(LISTED):
        changes.append(plain(line))
        changes[-1].stylize(_COLOURS.get(action, MUTED), 0, len(action) or None)
    return [
        Text.assemble(hint("y", "do it"), "  ", close),
        *section("Note", notes),
        *section(f"Will be: {plan.tally()}", changes),
        Text(),
        Text("What this replaces is saved first.", MUTED),
    ]
