"""How the parts that look after the workspace write to the run's record."""

from collections.abc import Callable

from ..record.schema import Level

type Report = Callable[[Level, str, str, dict[str, object]], None]
"""Takes an event's level, name, message and data. The summary repeats warnings and errors."""
