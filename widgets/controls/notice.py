"""Carries a widget's message to the footer, where it never covers a pending approval."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from ...engine.util.errors import CrenelError


@dataclass
class Notice(Message):
    text: str
    failed: bool = False
    sticky: bool = False
    """Whether it stays until the next notice, as a report of progress does."""


async def report_outcome(widget: Widget, act: Callable[[], str]) -> None:
    """Runs `act` in a thread, so that it cannot stall the keys, and posts its result or error."""
    try:
        widget.post_message(Notice(await asyncio.to_thread(act)))
    except (CrenelError, OSError) as error:
        widget.post_message(Notice(str(error), failed=True))
