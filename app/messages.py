"""Prints Crenel's own messages and yes-or-no questions.

They go to stderr, so that stdout stays the command's or the data's.
"""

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


def can_ask() -> bool:
    """Returns whether a person can answer. Piped input is the command's, and never an answer."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(explanation: str, question: str, *, default: bool) -> bool:
    """Asks a yes-or-no question. Whatever was typed before it appeared is discarded."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    say(explanation)
    print(f"{question} [{'Y/n' if default else 'y/N'}] ", end="", file=sys.stderr, flush=True)
    answer = b""
    try:
        answer = sys.stdin.buffer.readline()
    finally:
        if not answer.endswith(b"\n"):
            print(file=sys.stderr)
    if not answer:
        return False
    return answer.strip().lower() in (b"y", b"yes") if answer.strip() else default
