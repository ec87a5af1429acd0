"""Lays the panes out together or one at a time, and tracks which of them is in front."""

import time
from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Input

from ...engine.record.runs import Run
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.run_registry import RunRegistry, changes
from ...widgets.controls.app_access import while_running
from ...widgets.formatting.styled_text import TALL_SCREEN, WIDE_SCREEN
from ...widgets.panes.base import Pane, RunPane
from ...widgets.panes.changes import ChangesPane
from ...widgets.panes.conversation import ConversationPane, has_messages
from ...widgets.panes.held_request import HeldRequestView
from ...widgets.panes.help import Help
from ...widgets.panes.live_screen import ScreenPane
from ...widgets.panes.logs import LogsPane
from ...widgets.panes.network import NetworkPane
from ...widgets.panes.registry import PANES, RUN_PANES
from ...widgets.panes.runs import RunsPane
from ...widgets.panes.spans import REQUEST, SpansPane
from .tabs import tabs

# From this height on, the runs can stand above the view of one of them.
STACKED = 24
# From this width on, they stay there while another view is in front.
ROOMY = 110
# Moves of the list's cursor that come this close together are those of a key that is held down.
KEY_REPEAT_SECONDS = 0.15
# The views turn to a run once the list has painted its cursor, and later while a key is held down.
PAINT_SECONDS, PASSING_SECONDS = 0.005, 0.07
# The list's border and heading, and the runs that it shows even if they have all ended.
FRAME, FEW_RUNS = 3, 3


class Views(Horizontal):
    def __init__(self, registry: RunRegistry) -> None:
        super().__init__(id="body")
        self.runs = RunsPane("runs", registry)
        self.panes: dict[str, Pane[Any]] = {"runs": self.runs}
        self.panes |= {name: spec.widget(name) for name, spec in RUN_PANES.items()}
        self.logs, self.conversation = self.pane(LogsPane), self.pane(ConversationPane)
        self.spans, self.live_screen = self.pane(SpansPane), self.pane(ScreenPane)
        self.front: Pane[Any] = self.logs
        self.help, self.held_request = Help(), HeldRequestView()
        self._view: RunPane[Any] = self.logs
        self._main: RunPane[Any] = self.logs
        """The latest of the views that the span tree can stand beside."""
        self._is_chosen = False
        """Whether the person has chosen the view. Until then, it is the one that suits the run."""
        self._registry = registry
        self._watched: str | None = None
        self._height: int | None = None
        self._followed: object = None
        self._is_due, self._turned_at = False, 0.0
        """Whether the views are about to follow the selection, and when it last changed."""

    def pane[P](self, kind: type[P]) -> P:
        return next(pane for pane in self.panes.values() if isinstance(pane, kind))

    def compose(self) -> ComposeResult:
        early = (pane for name, pane in self.panes.items() if not PANES[name].mounted_late)
        yield from sorted(early, key=lambda pane: pane is self.spans)
        yield from (self.help, self.held_request)

    async def open(self, pane: Pane[Any]) -> None:
        """Shows the pane that the person has chosen, even one that is not mounted yet."""
        self._is_chosen |= isinstance(pane, RunPane)
        if not pane.is_attached:
            await self.mount(pane, before=self.help)
        self.show(pane)

    def show(self, pane: Pane[Any]) -> None:
        self.front = pane
        self.help.display = self.held_request.display = False
        if isinstance(pane, RunPane):
            self._set_view(pane)
        self.lay_out()
        self.follow()
        self.front.take_focus()

    def show_what_suits(self) -> None:
        """Goes back to the view that suits the selected run, whichever the person had chosen."""
        self._is_chosen = False
        self.show(self.front)

    def toggle_live_screen(self) -> None:
        """Shows the selected run's screen, or else its record, without moving the focus."""
        run, is_on = self.runs.list.current, self.live_screen.display
        self._is_chosen = not is_on or self._awaits_typing(run)
        self._set_view(self._record_view(run) if is_on else self.live_screen)
        self.show(self.front if self._can_stack() else self._view)

    def toggle_help(self) -> None:
        if self.help.display:
            self.show(self.front)
        else:
            self.held_request.display = False
            self.help.open()
            self.lay_out()

    def show_request(self, item: RunQuestion | None) -> None:
        """Shows a question's requests in place of the panes, or with None the panes again."""
        if not item:
            self.show(self.front)
        elif self.held_request.display:
            self.held_request.follow(item)
        else:
            self.help.display = False
            self.held_request.open(item)
            self.lay_out()

    def lay_out(self) -> None:
        shown, width = self._shown(), self.screen.size.width
        is_above, is_beside = self.runs in shown[:-1], {self._main, self.spans} <= {*shown}
        self.set_class(self.screen.size.height < TALL_SCREEN, "-low")
        self.runs.set_class(is_above, "-above")
        self.spans.set_class(is_beside, "-beside")
        if (height := self._runs_height() if is_above else None) != self._height:
            self.runs.styles.height = self._height = height
        for pane in self.panes.values():
            pane.display = pane in shown and not (self.help.display or self.held_request.display)
        apart = [self.runs] * is_above + [self.spans] * is_beside
        others = [name for name, pane in self.panes.items() if pane not in apart]
        for pane in shown:
            names = [str(pane.id)] if pane in apart else others
            title = tabs(tuple(names), str(pane.id), width * 3 // 5 if is_beside else width)
            if title.markup != pane.border_title:
                pane.border_title = title

    def follow_selection(self) -> None:
        """Follows, if the selected run or its status is another. The list is painted first, so that
        its cursor keeps up with the keys, and the runs that it only passes are not read."""
        if self._selection() == self._followed:
            self.lay_out()
        elif not self._is_due:
            is_held = time.monotonic() - self._turned_at < KEY_REPEAT_SECONDS
            self._is_due, self._turned_at = True, time.monotonic()
            delay = PASSING_SECONDS if is_held else PAINT_SECONDS
            self.set_timer(delay, while_running(self, self.follow))

    def follow(self) -> None:
        """Brings the views on screen up to date with the selected run."""
        run, self._followed, self._is_due = self.runs.list.current, self._selection(), False
        may_show = self._view is self.live_screen if self._is_chosen else self._awaits_typing(run)
        self.live_screen.watch_run(run if may_show or self.live_screen.display else None)
        self._suit(run)
        self.lay_out()
        for pane in self.panes.values():
            if pane.display and isinstance(pane, RunPane):
                pane.follow(run, run and self._registry.statuses.get(run.id))
        if run and isinstance(self.front, ChangesPane):
            self._registry.mark_reviewed(run)
        watched = run.id if run and run.state == "running" else None
        if watched != self._watched:
            self._watched = watched
            self.run_worker(self._watch, group="watch", exclusive=True)

    def on_resize(self) -> None:
        self.follow()

    def on_screen_pane_toggled(self) -> None:
        self.follow()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget.has_focus:
            holding = (pane for pane in self.panes.values() if pane in event.widget.ancestors)
            self.front = next(holding, self.front)
            if isinstance(self.front, RunPane) and self.front.display:
                self._is_chosen |= self.front is self.spans
                self._set_view(self.front)
            self.lay_out()

    def on_runs_pane_chosen(self) -> None:
        self.show(self._view)

    async def on_spans_pane_chosen(self, message: SpansPane.Chosen) -> None:
        span = message.span
        if message.step:
            pane = self.pane(ChangesPane)
            going = pane.go_to_step(message.step)
        elif span.get("name") == REQUEST:
            pane = self.pane(NetworkPane)
            going = pane.go_to_span(str(span["span_id"]))
        else:
            pane, going = self.logs, self.logs.go_to_time(str(span["start"]))
        await self.open(pane)
        self.run_worker(going, group="going", exclusive=True)

    async def on_conversation_pane_chosen(self, message: ConversationPane.Chosen) -> None:
        if message.step:
            pane = self.pane(ChangesPane)
            going = pane.go_to_step(message.step)
        else:
            pane = self.pane(NetworkPane) if message.is_request else self.pane(SpansPane)
            going = pane.go_to_span(message.span_id)
        await self.open(pane)
        self.run_worker(going, group="going", exclusive=True)

    def _selection(self) -> object:
        run = self.runs.list.current
        return run and (run, self._registry.statuses.get(run.id), self._registry.overview(run))

    def _set_view(self, view: RunPane[Any]) -> None:
        self._view = view
        if view in (self.logs, self.conversation, self.live_screen):
            self._main = view

    def _can_stack(self) -> bool:
        return self.screen.size.height >= STACKED and not self.screen.has_class("-zoomed")

    def _shown(self) -> list[Pane[Any]]:
        """Returns the panes that there is room for, from the top and the left."""
        width, is_in_runs = self.screen.size.width, self.front is self.runs
        is_alone = self.runs.has_class("-details") if is_in_runs else width < ROOMY
        if is_alone or not (self._registry.runs and self._can_stack()):
            return [self.front]
        # A screen that was asked for gets the whole width, which it was drawn for.
        needs_width = self._is_chosen and self._view is self.live_screen
        if width >= WIDE_SCREEN and self._view in (self._main, self.spans) and not needs_width:
            return [self.runs, self._main, self.spans]
        return [self.runs, self._view]

    def _runs_height(self) -> int:
        """Returns room for the runs that are live or to review, or while in front for all."""
        height, count = self.screen.size.height, len(self.runs.list.rows.numbers)
        if self.front is self.runs:
            return min(max(count, 2) + FRAME, height * 2 // 5)
        active = max(self.runs.active, FEW_RUNS)
        return min(max(min(count, active), 1) + FRAME, height // 3)

    def _awaits_typing(self, run: Run | None) -> bool:
        return run is not None and self._registry.overview(run).state == "waiting"

    def _record_view(self, run: Run | None) -> RunPane[Any]:
        return self.conversation if run and has_messages(run) else self.logs

    def _suit(self, run: Run | None) -> None:
        """Shows the screen of an agent that waits for typing, or else the run's conversation or
        its logs, unless a view was chosen."""
        before, view = self._view, self._record_view(run)
        has_screen = self.live_screen.has_screen()
        if self._awaits_typing(run) and (
            has_screen or (has_screen is None and before is self.live_screen)
        ):
            view = self.live_screen
        if self._is_chosen or view is before:
            return
        # Nothing is taken away from a person who is reading or filtering this run's view.
        is_in_use = before.filter_text or before.search_text or not before.list.viewport.stuck
        is_typing = isinstance(self.screen.focused, Input)
        if is_typing or (is_in_use and before.run and run and before.run.id == run.id):
            return
        has_focus = before.has_focus_within
        self._set_view(view)
        self.front = view if self.front is before else self.front
        self.lay_out()
        if has_focus:
            view.take_focus()

    async def _watch(self) -> None:
        if run := self._registry.runs.get(self._watched or ""):
            async for _ in changes(run.folder):
                self.follow()
