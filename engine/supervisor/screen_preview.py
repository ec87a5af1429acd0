"""Serves a command's live screen to the clients that watch it, at no cost while none does."""

import asyncio
import re
from collections.abc import AsyncGenerator

from ..control.messages import LiveScreen
from ..record.redaction.redactor import Redactor
from ..record.redaction.wrapped_lines import redact_rows
from ..screen.protocol import NO_PICTURE, ScreenPicture
from ..util.text import console_line, plain_line
from .screen_client import ScreenClient

# Seconds between two screens.
INTERVAL = 0.2

# Text that is concealed, as a password may be, would be shown by a client that lacks that style.
_CONCEALED = re.compile(r"(\x1b\[8m(?:\x1b\[[0-9;:]{2,64}m)*)([^\x1b]*)")


async def live_screens(
    reader: ScreenClient | None, redactor: Redactor
) -> AsyncGenerator[LiveScreen | None]:
    """Yields the screen after each change, and None in between, so the caller can stop."""
    shown: ScreenPicture | None = None
    seen = -1
    while True:
        await asyncio.sleep(0 if seen < 0 else INTERVAL)
        picture = shown
        if seen != (changes := reader.changes if reader else 0):
            seen, picture = changes, await reader.picture() if reader else NO_PICTURE
        if picture is None or picture == shown:
            yield None
            continue
        redactor.known.refresh()
        shown = picture
        yield safe_screen(picture, redactor)


def safe_screen(picture: ScreenPicture, redactor: Redactor) -> LiveScreen:
    """Leaves only text and colour. A row that holds a secret is redacted, and loses its colour."""
    visible = (_CONCEALED.sub(lambda m: m[1] + " " * len(m[2]), row) for row in picture["rows"])
    styled = [*map(console_line, visible)]
    plain = [plain_line(row).rstrip() for row in styled]
    redacted = redact_rows(plain, [*range(len(plain))], redactor)
    clean = (row.decode(errors="replace") for row in redacted)
    rows = [
        row if safe == text else safe for row, text, safe in zip(styled, plain, clean, strict=True)
    ]
    return {"rows": rows, "columns": picture["columns"], "cursor": picture["cursor"]}
