"""Defines how the parts that look after the workspace write to the run's record."""

from collections.abc import Callable

from ..record.events import RunEvent

type Report = Callable[[RunEvent], None]
"""Records an event. The exit summary repeats warnings and errors."""
