"""Tells on stderr how far a long audit has come."""

import sys
import time
from collections.abc import Generator
from contextlib import contextmanager

from ...engine.audit.checker import AuditProgress

# Seconds between redraws on a terminal, and between lines in a log. Quicker work shows nothing.
REDRAW_SECONDS = 0.1
LOG_SECONDS = 1.0
_BAR_WIDTH = 24


@contextmanager
def showing_progress(doing: str, *, prints: bool = False) -> Generator[AuditProgress | None]:
    """Yields a callback that shows progress, or None if the work itself `prints` to a terminal."""
    on_terminal, drawn = sys.stderr.isatty(), False
    interval = REDRAW_SECONDS if on_terminal else LOG_SECONDS
    due = time.monotonic() + interval

    def show(done: int, total: int) -> None:
        nonlocal drawn, interval, due
        if time.monotonic() < due or not 0 <= done < total:
            return
        text = f"crenel: {doing} {100 * done // total}%"
        if on_terminal:
            drawn = True
            bar = "#" * (_BAR_WIDTH * done // total)
            print(f"\r{text} [{bar:<{_BAR_WIDTH}}]", end="", file=sys.stderr, flush=True)
        else:
            print(text, file=sys.stderr, flush=True)
            interval *= 2  # A log keeps every line, so they grow rarer.
        due = time.monotonic() + interval

    try:
        yield None if prints and sys.stdout.isatty() else show
    finally:
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
