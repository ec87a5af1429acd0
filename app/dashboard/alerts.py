"""Rings the terminal's bell, and notifies the desktop, when a run begins to need the user."""

import time
from collections.abc import Callable, Sequence

from ...engine.record.runs import Run
from ...engine.util.text import first_few
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.overview import RunOverview
from ...widgets.formatting import run_text
from ..terminal import notifications


class Alerts:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._opened_at = time.time()

    def of_question(self, item: RunQuestion) -> None:
        """Rings, and notifies only of a question that is newer than the dashboard."""
        is_old = item.question["asked_at"] < self._opened_at
        self._write("\a" if is_old else notifications.alert(item.question).decode())

    def of_needs(self, needs: Sequence[tuple[Run, RunOverview]]) -> None:
        """Rings once for the needs that came together. A request has rung by itself."""
        texts = [
            f"{run_text.name(run)}: {about.state_words}"
            for run, about in needs
            if about.state != "approval"
        ]
        if texts:
            self._write(notifications.announcement(first_few(texts)).decode())
