"""Lays out the one screen and acts on its keys. Only the palette ever covers a question."""

import time
from collections import deque
from functools import partial
from importlib import import_module
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import BindingType
from textual.message import Message
from textual.timer import Timer

from ...engine.control import client
from ...engine.control.messages import Scope
from ...engine.record.runs import find
from ...engine.util.errors import CrenelError
from ...engine.view.fleet_rows import Needs
from ...engine.view.run_registry import RunRegistry
from ...widgets import keys
from ...widgets.bars import DemoHint, header
from ...widgets.controls.app_access import app_of, while_running
from ...widgets.controls.notice import Notice
from ...widgets.controls.text_block import TextBlock
from ...widgets.panes.approvals import Approvals
from ...widgets.panes.registry import NUMBER_KEYS
from ...widgets.run_keys import RUN_BINDINGS, unsuited
from ..demo.hints import advice
from .alerts import Alerts
from .prompt_screen import PromptScreen
from .run_actions import ask_for_trust, is_folder_in_use, split_arguments
from .views import Views

# Countdowns move each second. Without a live run only ages do, and those by the minute.
TICK_SECONDS, IDLE_TICK_SECONDS = 1, 30
# However many runs report, their list is brought up to date this often at most.
LIST_SECONDS = 0.25
# Undo is for a slip of the finger, so a short memory is enough.
UNDOABLE = 32

_REFUSALS = (CrenelError, OSError, SuspendNotSupported)


class MainScreen(PromptScreen, inherit_bindings=False):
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

    def __init__(self, run_id: str | None, alerts: Alerts) -> None:
        super().__init__(self._unsuited_keys)
        self.registry = RunRegistry(lambda: self.post_message(self.RunsChanged()))
        self.needs, self.alerts = Needs(self.registry), alerts
        self.header = TextBlock(self._draw_header, id="header")
        self.views = Views(self.registry)
        self.approvals = Approvals(
            self.registry, lambda: self.prompt.display, self._preview_key, alerts.of_question
        )
        self.approvals.questions.first_run = run_id
        self.demo_hint = DemoHint()
        self._answered: deque[str] = deque(maxlen=UNDOABLE)
        """The runs that were last answered here."""
        self._wanted = run_id
        """The run to select as soon as it is there."""
        self._listed_at = 0.0
        self._listing: Timer | None = None
        """It is set while an update of the list is put off."""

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
        live = sum(run.state == "running" for run in self.registry.runs.values())
        is_about_one = self.registry.runs and (self._wanted or live < 2)
        self.on_main_screen_runs_changed()
        self.views.show(self.views.front if is_about_one else self.views.runs)
        self.run_worker(self.registry.follow)
        update = while_running(self, self._update)
        self.set_interval(TICK_SECONDS, lambda: self.registry.statuses and update())
        self.set_interval(IDLE_TICK_SECONDS, update)

    def on_resize(self) -> None:
        self.approvals.update()

    def on_main_screen_runs_changed(self) -> None:
        if self._wanted in self.registry.runs:
            self.views.runs.select(self._wanted)
            self._wanted = None
        self._update()

    def on_runs_pane_selected(self) -> None:
        self.header.redraw()
        self.footer.redraw()
        self._advise()
        self.views.follow_selection()

    def on_confirmation_done(self) -> None:
        if run := self.views.runs.list.current:
            self.registry.refresh(run)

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

    def on_descendant_focus(self) -> None:
        self.on_row_list_moved()
        self._advise()

    def _advise(self) -> None:
        run, item = self.views.runs.list.current, self.approvals.questions.selected
        is_confirming = self.views.front.has_class("-confirming")
        self.demo_hint.tell(advice(self.registry, run, item, is_confirming=is_confirming))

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

    def action_next_need(self) -> None:
        self._update_list()
        if not (run := self.needs.after(self.views.runs.list.current)):
            return self.on_notice(Notice("No run needs you"))
        self.views.runs.select(run.id)
        self.approvals.select_run(run.id)
        return self.views.show_what_suits()

    def action_peek(self) -> None:
        self.views.toggle_live_screen()

    def action_select_run(self, step: int) -> None:
        self.views.runs.list.action_move(step)

    async def action_show(self, name: str) -> None:
        await self.views.open(self.views.panes[name])

    async def action_cycle(self, step: int) -> None:
        panes = list(self.views.panes.values())
        await self.views.open(panes[(panes.index(self.views.front) + step) % len(panes)])

    def action_zoom(self) -> None:
        self.toggle_class("-zoomed")
        self.approvals.update()
        self.views.show(self.views.front)

    def action_help(self) -> None:
        self.views.toggle_help()

    def action_start(self, isolated: bool) -> None:
        """Asks for a run's arguments. Beside a live run in this folder, it proposes `--isolate`."""
        try:
            ask_for_trust(app_of(self))
            isolated = isolated or is_folder_in_use(self.registry.runs.values())
        except _REFUSALS as error:
            return self.on_notice(Notice(str(error), failed=True))
        return self.ask(
            "crenel run",
            lambda line: self.launch("run", split_arguments(line)),
            value="--isolate " * isolated,
            example="[OPTIONS] -- COMMAND",
        )

    def launch(self, command: str, words: list[str]) -> str:
        """Starts a run with `crenel run` or `crenel resume`, and selects it. It blocks."""
        self._wanted = run_id = self.start_run(command, words)
        self.post_message(self.RunsChanged())
        return f"Started run {find(run_id).label}"

    async def action_act(self, module: str) -> None:
        """Performs one of `actions/` on the selected run."""
        if not (run := self.views.runs.list.current):
            return self.on_notice(Notice("No run is selected"))
        try:
            await import_module(f".actions.{module}", __package__).perform(self, run)
        except _REFUSALS as error:
            self.on_notice(Notice(str(error), failed=True))

    def _unsuited_keys(self) -> set[str]:
        run = self.views.runs.list.current
        actions = unsuited(run, self.registry)
        if run and run.state == "running":
            actions.add("screen.act('destroy')")
        else:
            actions |= {"screen.act('stop')", "screen.peek"}
        return actions if self.needs.after(run) not in (None, run) else {*actions, "next_need"}

    def _draw_header(self, width: int) -> list[Text]:
        return [header(self.views.runs.list.current, self.registry, len(self.needs.runs), width)]

    def _update(self) -> None:
        """Shows the questions at once, and the rest with a new question or when it is due."""
        waiting = self.approvals.questions.waiting
        self.approvals.update()
        wait = self._listed_at + LIST_SECONDS - time.monotonic()
        if wait <= 0 or waiting != self.approvals.questions.waiting:
            self._update_list()
        elif not self._listing:
            self._listing = self.set_timer(wait, while_running(self, self._update_list))

    def _update_list(self) -> None:
        self._listed_at, self._listing = time.monotonic(), None
        self.alerts.of_needs([(run, self.registry.overview(run)) for run in self.needs.update()])
        self.views.runs.update()
        self.on_runs_pane_selected()
