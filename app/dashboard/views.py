"""Lays the panes out side by side or one at a time, and tracks which of them is in front."""

from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content
from textual.widgets import Input

from ...engine.record.runs import Run
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.run_registry import RunRegistry, changes
from ...widgets.panes.base import Pane, RunPane
from ...widgets.panes.changes import ChangesPane
from ...widgets.panes.conversation import ConversationPane, has_messages
from ...widgets.panes.held_request import HeldRequestView
from ...widgets.panes.help import Help
from ...widgets.panes.logs import LogsPane
from ...widgets.panes.network import NetworkPane
from ...widgets.panes.registry import PANES, RUN_PANES
from ...widgets.panes.runs import RunsPane
from ...widgets.panes.spans import REQUEST, SpansPane

# What a pane's border takes of its width, beside the tabs.
BORDER = 6
# From this height on, details open under their list and not in its place.
TALL = 32


class Views(Horizontal):
    def __init__(self, registry: RunRegistry) -> None:
        super().__init__(id="body")
        self.runs = RunsPane("runs", registry)
        self.panes: dict[str, Pane[Any]] = {"runs": self.runs}
        self.panes |= {name: spec.widget(name) for name, spec in RUN_PANES.items()}
        self.logs, self.conversation = self.pane(LogsPane), self.pane(ConversationPane)
        self.front: Pane[Any] = self.logs
        self.help, self.held_request = Help(), HeldRequestView()
        self._view: RunPane[Any] = self.logs
        self._is_chosen = False
        """Whether the person has chosen the view. Until then, it is the one that suits the run."""
        self._registry = registry
        self._watched: str | None = None

    def pane[P](self, kind: type[P]) -> P:
        return next(pane for pane in self.panes.values() if isinstance(pane, kind))

    def compose(self) -> ComposeResult:
        yield from (pane for name, pane in self.panes.items() if not PANES[name].mounted_late)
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
            self._view = pane
        self.lay_out()
        self.follow()
        self.front.take_focus()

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
        panes, wide = list(self.panes.values()), PANES[str(self.front.id)].sidebar_from
        sidebar = self.screen.size.width >= wide and not self.screen.has_class("-zoomed")
        shown = [self.runs, self._view] if sidebar else [self.front]
        self.set_class(self.screen.size.height < TALL, "-low")
        self.runs.set_class(sidebar, "-sidebar")
        for pane in panes:
            pane.display = pane in shown and not (self.help.display or self.held_request.display)
            beside = [each for each in panes if (each is self.runs) == (pane is self.runs)]
            pane.border_title = self._tabs(beside if sidebar else panes, pane)

    def follow(self) -> None:
        """Brings the view on screen up to date with the selected run."""
        run = self.runs.list.current
        self._suit(run)
        if self._view.display:
            self._view.follow(run, run and self._registry.statuses.get(run.id))
        watched = run.id if run and run.state == "running" else None
        if watched != self._watched:
            self._watched = watched
            self.run_worker(self._watch, group="watch", exclusive=True)

    def on_resize(self) -> None:
        self.lay_out()
        self.follow()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget.has_focus:
            holding = (pane for pane in self.panes.values() if pane in event.widget.ancestors)
            self.front = next(holding, self.front)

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

    def _suit(self, run: Run | None) -> None:
        """Shows a run's conversation if it has one, and else its logs, unless a view was chosen."""
        before, view = self._view, self.conversation if run and has_messages(run) else self.logs
        if self._is_chosen or view is before:
            return
        # Nothing is taken away from a person who is reading or filtering this run's view.
        is_in_use = before.filter_text or before.search_text or not before.list.viewport.stuck
        is_typing = isinstance(self.screen.focused, Input)
        if is_typing or (is_in_use and before.run and run and before.run.id == run.id):
            return
        has_focus, self._view = before.has_focus_within, view
        self.front = view if self.front is before else self.front
        self.lay_out()
        if has_focus:
            view.take_focus()

    def _tabs(self, panes: list[Pane[Any]], current: Pane[Any]) -> Content:
        """Returns the tabs. Where all names do not fit, only the view in front has its own."""
        tabs: list[str] = []
        all_fit = sum(len(f" 1 {pane.id} ") for pane in panes) + BORDER <= self.screen.size.width
        for pane in panes:
            named = pane is current or all_fit
            number = list(self.panes.values()).index(pane) + 1
            label = f"{number} {str(pane.id).title() if named else ''}".strip()
            tab = f"[b reverse $primary] {label} [/]"
            tabs.append(
                tab if pane is current else f"[@click=screen.show('{pane.id}')] {label} [/]"
            )
        return Content.from_markup("".join(tabs))

    async def _watch(self) -> None:
        if run := self._registry.runs.get(self._watched or ""):
            async for _ in changes(run.folder):
                self.follow()
