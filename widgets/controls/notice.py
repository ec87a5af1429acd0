"""Carries a widget's message to the footer, where it never covers a pending approval."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from ...engine.util.errors import CrenelError


@dataclass
class Notice(Message):
    text: str
    failed: bool = False
    sticky: bool = False
    """Whether it stays until the next notice, as a report of progress does."""


async def outcome(act: Callable[[], str]) -> Notice:
    """Runs `act` in a thread, and returns its result or its error as a notice."""
    try:
        return Notice(await asyncio.to_thread(act))
    except (CrenelError, OSError) as error:
        return Notice(str(error), failed=True)
