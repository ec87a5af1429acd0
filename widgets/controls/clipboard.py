"""Copies text, and claims success only where it can know."""

import asyncio

from textual.widget import Widget

from ...engine.util.text import counted, escape_controls
from .app_access import app_of
from .notice import Notice


async def copy(widget: Widget, text: str) -> None:
    """Copies text and posts a notice. Controls are escaped, as it may be pasted into a shell."""
    import pyperclip

    text = "\n".join(map(escape_controls, text.split("\n")))
    outcome = f"Copied {counted(len(text), 'character')}"
    try:
        await asyncio.to_thread(pyperclip.copy, text)
    except (pyperclip.PyperclipException, OSError):
        app_of(widget).copy_to_clipboard(text)
        outcome = "No system clipboard here. Offered to the terminal (OSC 52), which may refuse"
    widget.post_message(Notice(outcome))
