"""A view of the selected run. It reads nothing until it is on screen."""

from ..engine.control.messages import Status
from ..engine.record.runs import Run
from ..engine.view.query import RowFilter
from ..engine.view.rows import Listed, Rows
from .pane import Pane

NO_RUNS = """There are no runs yet.

See one at work:  crenel demo
Start your own:  crenel run -- COMMAND"""


class RunPane[T](Pane[T]):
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
        """Called whenever the run may have changed, for as long as the pane is on screen."""
        before, self.run, self.status = self.run, run, status
        if (before and before.id) == (run and run.id):
            self.list.wake()
        else:
            self.reload()

    def open_rows(self, query: RowFilter) -> Rows[T]:
        return self.rows_of(self.run, query) if self.run else Listed()

    def empty(self) -> str:
        return self.nothing_yet() if self.run else NO_RUNS

    def following(self) -> str:
        if not self.live:
            return ""
        return "following" if self.list.viewport.stuck == self.follows else "paused: f follows"
