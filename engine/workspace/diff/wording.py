"""Phrases that the summary, `diff` and `undo` share."""

from collections.abc import Collection
from itertools import islice

from ...util.text import clip, escape_controls

_NAME_LIMIT = 100


def some(names: Collection[str], most: int = 5) -> str:
    """Returns the first few names in one inert line, and how many more there are."""
    shown = ", ".join(clip(escape_controls(name), _NAME_LIMIT) for name in islice(names, most))
    return shown + f" and {len(names) - most} more" * (len(names) > most)
