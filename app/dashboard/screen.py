"""Lays out the one screen and acts on its keys. Only the palette ever covers a question."""

from collections import deque
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import BindingType
from textual.message import Message
from textual.screen import Screen

from ...engine.control import client
from ...engine.control.messages import Scope
from ...engine.util.errors import CrenelError
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.run_registry import RunRegistry
from ...widgets import keys
from ...widgets.bars import DemoHint, Footer, header
from ...widgets.controls.app_access import app_of
from ...widgets.controls.notice import Notice, report_outcome
from ...widgets.controls.prompt import Ask, Prompt
from ...widgets.controls.text_block import TextBlock
from ...widgets.panes.approvals import Approvals
from ...widgets.panes.registry import NUMBER_KEYS
from ...widgets.run_keys import RUN_BINDINGS, unsuited
from ..demo.hints import advice
from .run_actions import RunLauncher, ask_for_trust
from .views import Views

# Countdowns move each second. Without a live run only ages do, and those by the minute.
TICK_SECONDS, IDLE_TICK_SECONDS = 1, 30
# Undo is for a slip of the finger, so a short memory is enough.
UNDOABLE = 32

_REFUSALS = (CrenelError, OSError, SuspendNotSupported)


class MainScreen(Screen[None], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.ANSWERS,
        *RUN_BINDINGS,
        *NUMBER_KEYS,
        *keys.EVERYWHERE,
    ]
    AUTO_FOCUS = ""

    class RunsChanged(Message):
        def can_replace(self, message: Message) -> bool:
            return isinstance(message, MainScreen.RunsChanged)

    def __init__(self, run_id: str | None, alert: Callable[[RunQuestion], None]) -> None:
        super().__init__()
        self.registry = RunRegistry(lambda: self.post_message(self.RunsChanged()))
        self.header = TextBlock(self._draw_header, id="header")
        self.footer, self.prompt = Footer(self._unsuited_keys), Prompt()
        self.views = Views(self.registry)
        self.approvals = Approvals(
            self.registry, lambda: self.prompt.display, self._preview_key, alert
        )
        self.approvals.questions.first_run = run_id
        self.demo_hint = DemoHint()
        self._launcher = RunLauncher()
        self._answered: deque[str] = deque(maxlen=UNDOABLE)
        """The runs that were last answered here."""
        self._wanted = run_id
        """The run to select as soon as it is there."""

    def compose(self) -> ComposeResult:
        yield from (
            self.header,
            self.views,
            self.demo_hint,
            self.approvals,
            self.footer,
            self.prompt,
        )

    def on_mount(self) -> None:
        self.registry.scan()
        self.views.runs.reload()
        self.on_main_screen_runs_changed()
        self.views.show(self.views.front if self.registry.runs else self.views.runs)
        self.run_worker(self.registry.follow)
        self.set_interval(TICK_SECONDS, lambda: self.registry.statuses and self._update())
        self.set_interval(IDLE_TICK_SECONDS, self._update)

    def on_unmount(self) -> None:
        self._launcher.cancel()

    def on_main_screen_runs_changed(self) -> None:
        if self._wanted in self.registry.runs:
            self.views.runs.select(self._wanted)
            self._wanted = None
        self._update()

    def on_runs_pane_selected(self) -> None:
        run = self.views.runs.list.current
        self.header.redraw()
        self.footer.redraw()
        self.demo_hint.tell(advice(self.registry, run, self.approvals.questions.selected))
        self.views.follow()

    def on_notice(self, notice: Notice) -> None:
        self.footer.tell(notice)

    def on_prompt_toggled(self) -> None:
        self.footer.display = not self.prompt.display
        self.approvals.redraw()

    def action_answer(self, allow: bool, scope: Scope, mask: bool = False) -> None:
        """Answers the question as it is now shown, or says why it cannot."""
        questions = self.approvals.questions
        if not (item := questions.selected):
            return self.on_notice(Notice("No request is waiting"))
        if not (answer := questions.answer(allow=allow, scope=scope, mask=mask)):
            return self.on_notice(Notice("Not answered: it only just appeared. Press again", True))

        def send() -> str:
            done = client.answer(item.run_id, answer)
            self._answered.append(item.run_id)
            return f"{done} · u undoes"

        return self.perform(send)

    def action_preview(self) -> None:
        if self.views.held_request.display:
            self.views.show_request(None)
        elif item := self.approvals.questions.selected:
            self.views.show_request(item)
        else:
            self.on_notice(Notice("No request is waiting"))
        self.approvals.redraw()

    action_preview_waiting = action_preview

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "preview_waiting" or self._preview_key() == "enter"

    def _preview_key(self) -> str:
        """Returns the key that opens the selected request. That is Enter on the logs or the
        conversation while they follow: anywhere else, Enter is meant for a row that was chosen."""
        views, item = self.views, self.approvals.questions.selected
        if views.held_request.display:
            return ""
        lists = (views.logs.list, views.conversation.list)
        is_idle = any(self.focused is rows and rows.viewport.stuck == "tail" for rows in lists)
        return "enter" if is_idle and item and item.waiting else "p"

    def on_row_list_moved(self) -> None:
        if self.approvals.display:
            self.approvals.redraw()

    on_descendant_focus = on_row_list_moved

    def on_approvals_selected(self) -> None:
        if self.views.held_request.display:
            self.views.show_request(self.approvals.questions.selected)

    def action_undo(self) -> None:
        if self._answered:
            self.perform(partial(client.undo, self._answered.pop()))
        else:
            self.on_notice(Notice("No answer given here is left to undo"))

    def action_widen(self) -> None:
        self.approvals.questions.next_choice()
        self.approvals.redraw()

    def action_select_question(self, step: int) -> None:
        self.approvals.select(self.approvals.questions.position + step)
        self.on_runs_pane_selected()

    def action_select_run(self, step: int) -> None:
        self.views.runs.list.action_move(step)

    async def action_show(self, name: str) -> None:
        await self.views.open(self.views.panes[name])

    async def action_cycle(self, step: int) -> None:
        panes = list(self.views.panes.values())
        await self.views.open(panes[(panes.index(self.views.front) + step) % len(panes)])

    def action_zoom(self) -> None:
        self.toggle_class("-zoomed")
        self.views.show(self.views.front)

    def action_help(self) -> None:
        self.views.toggle_help()

    def action_leave(self) -> None:
        def entered(reply: str) -> None:
            if _is_yes(reply):
                app_of(self).exit()

        if self._launcher.starting:
            label = "Cancel the run that is starting, and leave?"
            self.prompt.ask(Ask(label, example="y, then Enter", entered=entered))
        else:
            app_of(self).exit()

    def action_start(self) -> None:
        def progress(text: str) -> None:
            self.post_message(Notice(f"Starting: {text}", sticky=True))

        def start(arguments: str) -> str:
            self._wanted = run_id = self._launcher.start(arguments, progress)
            self.post_message(self.RunsChanged())
            return f"Started run {run_id[:8]}"

        try:
            ask_for_trust(app_of(self))
        except _REFUSALS as error:
            self.on_notice(Notice(str(error), failed=True))
        else:
            self.ask("crenel run", start, example="[OPTIONS] -- COMMAND")

    async def action_act(self, module: str) -> None:
        """Performs one of `actions/` on the selected run."""
        if not (run := self.views.runs.list.current):
            return self.on_notice(Notice("No run is selected"))
        try:
            await import_module(f".actions.{module}", __package__).perform(self, run)
        except _REFUSALS as error:
            self.on_notice(Notice(str(error), failed=True))

    def confirm(self, question: str, act: Callable[[], str]) -> None:
        """Asks in the last line, and performs `act` if the answer is yes."""
        self.ask(
            question,
            lambda reply: act() if _is_yes(reply) else "Left as it is",
            example="y, then Enter",
        )

    def ask(
        self, label: str, act: Callable[[str], str], value: str = "", example: str = ""
    ) -> None:
        """Asks for a line of text, and performs `act` with it."""

        def entered(text: str) -> None:
            if text:
                self.on_notice(Notice("Working…", sticky=True))
                self.perform(lambda: act(text))

        self.prompt.ask(Ask(label, value, example, entered=entered))

    def perform(self, act: Callable[[], str]) -> None:
        """Calls `act` in a thread, and shows its result or its error in the last line."""
        self.run_worker(report_outcome(self, act))

    def _unsuited_keys(self) -> set[str]:
        return unsuited(self.views.runs.list.current, self.registry)

    def _draw_header(self, width: int) -> list[Text]:
        run = self.views.runs.list.current
        status, cost = run and self.registry.statuses.get(run.id), run and self.registry.cost(run)
        return [header(run, status, cost, width)]

    def _update(self) -> None:
        self.approvals.update()
        self.views.runs.list.wake()


def _is_yes(reply: str) -> bool:
    return reply.lower() in ("y", "yes")
