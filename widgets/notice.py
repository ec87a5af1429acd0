"""How a widget tells the person something. The footer shows it, so it never covers a question."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from textual.message import Message

from ..engine.util.errors import CrenelError


@dataclass
class Notice(Message):
    text: str
    failed: bool = False
    lasting: bool = False
    """Progress, which stays until the next notice."""


async def outcome(act: Callable[[], str]) -> Notice:
    """Runs `act` in a thread. What it returns, or why it failed, is for the person to read."""
    try:
        return Notice(await asyncio.to_thread(act))
    except (CrenelError, OSError) as error:
        return Notice(str(error), failed=True)
