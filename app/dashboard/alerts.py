"""Rings the terminal's bell, and notifies the desktop, when a run begins to need the user."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from ...engine.record.runs import Run
from ...engine.util.text import first_few
from ...engine.view.approval_selection import RunQuestion
from ...engine.view.fleet_rows import Needs
from ...engine.view.overview import RunOverview
from ...engine.view.run_registry import RunRegistry
from ...widgets.formatting import run_text
from ..terminal import notifications


class Alerts:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._opened_at = time.time()
        self._away = (0.0, 0.0)
        """When another command last had the terminal. What began then has rung already."""

    @contextmanager
    def while_away(self, attached: str | None) -> Generator[None]:
        """Rings for the runs other than `attached`, while the dashboard itself stands still."""
        began, is_back = time.time(), threading.Event()
        thread = threading.Thread(target=asyncio.run, args=[_ring_for_others(attached, is_back)])
        thread.start()
        try:
            yield
        finally:
            self._away = began, time.time()
            is_back.set()

    def _has_rung(self, since: float) -> bool:
        return self._away[0] <= since <= self._away[1]

    def of_question(self, item: RunQuestion) -> None:
        """Rings, and notifies only of a question that is newer than the dashboard."""
        if self._has_rung(asked_at := item.question["asked_at"]):
            return
        is_old = asked_at < self._opened_at
        self._write("\a" if is_old else notifications.alert(item.question).decode())

    def of_needs(self, needs: Sequence[tuple[Run, RunOverview]]) -> None:
        """Rings once for the needs that came together. A request has rung by itself."""
        texts = [
            f"{run_text.name(run)}: {about.state_words}"
            for run, about in needs
            if about.state != "approval" and not self._has_rung(about.since)
        ]
        if texts:
            self._write(notifications.announcement(first_few(texts)).decode())


async def _ring_for_others(attached: str | None, is_back: threading.Event) -> None:
    """Writes a bare bell for each new need: anything more could break into a program's output."""

    def ring() -> None:
        if any(run.id != attached for run in needs.update()) and not is_back.is_set():
            os.write(1, b"\a")

    registry = RunRegistry(ring)
    needs = Needs(registry)
    registry.scan()
    following = asyncio.create_task(registry.follow())
    await asyncio.to_thread(is_back.wait)
    following.cancel()
