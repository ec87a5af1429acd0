"""Tells on stderr how far a long audit has come."""

import sys
import time
from collections.abc import Generator
from contextlib import contextmanager

from ...engine.audit.checker import Progress

# Seconds between redraws on a terminal, and between lines in a log. Quicker work shows nothing.
REDRAW_SECONDS = 0.1
LOG_SECONDS = 1.0
_BAR_WIDTH = 24


@contextmanager
def showing_progress(doing: str, *, prints: bool = False) -> Generator[Progress | None]:
    """Yields a callback that shows progress, or None if the work itself `prints` to a terminal."""
    if prints and sys.stdout.isatty():
        yield None
        return
    meter = _Meter(doing)
    try:
        yield meter.update
    finally:
        meter.clear()


class _Meter:
    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._terminal = sys.stderr.isatty()
        self._interval = REDRAW_SECONDS if self._terminal else LOG_SECONDS
        self._due = time.monotonic() + self._interval
        self._drawn = False

    def update(self, done: int, total: int) -> None:
        if time.monotonic() < self._due or not 0 <= done < total:
            return
        text = f"crenel: {self._doing} {100 * done // total}%"
        if self._terminal:
            self._write(f"\r{text} [{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}]")
            self._drawn = True
        else:
            self._write(f"{text}\n")
            # A log keeps every line, so they grow rarer.
            self._interval *= 2
        self._due = time.monotonic() + self._interval

    def clear(self) -> None:
        if self._drawn:
            self._write("\r\x1b[K")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
