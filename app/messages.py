"""Crenel's own messages. They go to stderr, so that stdout stays the command's or the data's."""

import sys
import termios
from contextlib import suppress

from ..engine.util.text import escape_controls


def say(message: str) -> None:
    """Lines after the first are indented under it."""
    text = "\n  ".join(map(escape_controls, message.split("\n")))
    end = "\r\n" if _is_raw() else "\n"
    print(f"crenel: {text}".replace("\n", end), end=end, file=sys.stderr, flush=True)


def _is_raw() -> bool:
    """As when another run, beside this one, has the terminal."""
    with suppress(termios.error):
        return not termios.tcgetattr(2)[1] & termios.OPOST
    return False
