"""Asks yes-or-no questions at the terminal."""

import sys
import termios

from .messages import say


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
