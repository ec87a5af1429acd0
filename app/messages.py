"""Prints Crenel's own messages on stderr, so that stdout stays the command's or the data's."""

import sys
import termios
from contextlib import suppress

from ..engine.util.text import escape_controls


def say(message: str) -> None:
    """Prints a message with its controls escaped. Lines after the first are indented under it."""
    text = "\n  ".join(map(escape_controls, message.split("\n")))
    end = "\r\n" if _is_raw() else "\n"
    print(f"crenel: {text}".replace("\n", end), end=end, file=sys.stderr, flush=True)


def _is_raw() -> bool:
    """Returns whether stderr is a terminal in raw mode, as when another run is attached to it."""
    with suppress(termios.error):
        return not termios.tcgetattr(2)[1] & termios.OPOST
    return False
