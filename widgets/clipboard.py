"""Copies text, and claims success only where it can know."""

import asyncio
from typing import Any

from textual.app import App

from ..engine.util.text import escape_controls
from .notice import Notice
from .text_helpers import amount


async def copy(app: App[Any], text: str) -> Notice:
    """Controls are spelled out, since the text may well be pasted into a shell."""
    import pyperclip

    text = "\n".join(map(escape_controls, text.split("\n")))
    try:
        await asyncio.to_thread(pyperclip.copy, text)
    except (pyperclip.PyperclipException, OSError):
        app.copy_to_clipboard(text)
        return Notice(
            "No system clipboard here. Offered to the terminal (OSC 52), which may refuse"
        )
    return Notice(f"Copied {amount(len(text), 'character')}")
