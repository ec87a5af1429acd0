"""Lays the panes out side by side or one at a time, and tracks which of them is in front."""

from typing import Any

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.content import Content

from ...engine.view.run_registry import RunRegistry, changes
from ...widgets.controls.app_access import app_of
from ...widgets.panes.audit import AuditPane
from ...widgets.panes.base import Pane, RunPane
from ...widgets.panes.changes import ChangesPane
from ...widgets.panes.help import Help
from ...widgets.panes.logs import LogsPane
from ...widgets.panes.network import NetworkPane
from ...widgets.panes.runs import RunsPane
from ...widgets.panes.spans import REQUEST, SpansPane

# From this width on, the runs are a side bar.
WIDE = 110
# The changes view has two columns of its own, so the side bar gives way to it below this width.
WIDE_FOR_CHANGES = 170
# Below this width, only the view in front has its name in the tabs.
NARROW = 64
# From this height on, details open under their list and not in its place.
TALL = 32


class Views(Horizontal):
    def __init__(self, registry: RunRegistry) -> None:
        super().__init__(id="body")
        self.runs = RunsPane("runs", registry)
        self.logs, self.network = LogsPane("logs"), NetworkPane("network")
        self.spans, self.audit = SpansPane("spans"), AuditPane("audit")
        self.changes = ChangesPane("changes")
        views = self.logs, self.spans, self.network, self.audit, self.changes
        self.panes: list[Pane[Any]] = [self.runs, *views]
        self.front: Pane[Any] = self.logs
        self.help = Help()
        self._view: RunPane[Any] = self.logs
        self._registry = registry
        self._watched: str | None = None

    def compose(self) -> ComposeResult:
        yield from (pane for pane in self.panes if pane is not self.changes)
        yield self.help

    async def open(self, pane: Pane[Any]) -> None:
        """Shows any pane. The changes view is mounted only now, to keep the first screen quick."""
        if not pane.is_attached:
            await self.mount(pane, before=self.help)
        self.show(pane)

    def show(self, pane: Pane[Any]) -> None:
        self.front, self.help.display = pane, False
        if isinstance(pane, RunPane):
            self._view = pane
        self.lay_out()
        self.follow()
        pane.take_focus()

    def toggle_help(self) -> None:
        if self.help.display:
            self.show(self.front)
        else:
            self.help.open()
            self.lay_out()

    def lay_out(self) -> None:
        wide = WIDE_FOR_CHANGES if self.front is self.changes else WIDE
        sidebar = app_of(self).size.width >= wide and not self.screen.has_class("-zoomed")
        shown = [self.runs, self._view] if sidebar else [self.front]
        self.set_class(app_of(self).size.height < TALL, "-low")
        self.runs.set_class(sidebar, "-sidebar")
        for pane in self.panes:
            pane.display = pane in shown and not self.help.display
            beside = [each for each in self.panes if (each is self.runs) == (pane is self.runs)]
            pane.border_title = self._tabs(beside if sidebar else self.panes, pane)

    def follow(self) -> None:
        """Brings the view on screen up to date with the selected run."""
        run = self.runs.list.current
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
            self.front = next((p for p in self.panes if p in event.widget.ancestors), self.front)

    def on_runs_pane_chosen(self) -> None:
        self.show(self._view)

    async def on_spans_pane_chosen(self, message: SpansPane.Chosen) -> None:
        span = message.span
        if message.step:
            pane, going = self.changes, self.changes.go_to_step(message.step)
        elif span.get("name") == REQUEST:
            pane, going = self.network, self.network.go_to_span(str(span["span_id"]))
        else:
            pane, going = self.logs, self.logs.go_to_time(str(span["start"]))
        await self.open(pane)
        self.run_worker(going, group="going", exclusive=True)

    def _tabs(self, panes: list[Pane[Any]], current: Pane[Any]) -> Content:
        tabs: list[str] = []
        for pane in panes:
            named = pane is current or app_of(self).size.width >= NARROW
            label = f"{self.panes.index(pane) + 1} {str(pane.id).title() if named else ''}".strip()
            tab = f"[b reverse $primary] {label} [/]"
            tabs.append(
                tab if pane is current else f"[@click=screen.show('{pane.id}')] {label} [/]"
            )
        return Content.from_markup("".join(tabs))

    async def _watch(self) -> None:
        if run := self._registry.runs.get(self._watched or ""):
            async for _ in changes(run.folder):
                self.follow()
