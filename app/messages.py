"""Prints Crenel's own messages and yes-or-no questions.

They go to stderr, so that stdout stays the command's or the data's.
"""

import sys
import termios
from argparse import ArgumentParser
from contextlib import suppress
from pathlib import Path

from ..engine.util.errors import CrenelError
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
    answer = read_answer(f"{question} [{'Y/n' if default else 'y/N'}]")
    return default if answer == "" else answer in ("y", "yes")


def read_answer(question: str) -> str | None:
    """Asks for a line, and returns it bare and in lower case. It is None at the end of input."""
    print(f"{question} ", end="", file=sys.stderr, flush=True)
    answer = b""
    try:
        answer = sys.stdin.buffer.readline()
    finally:
        if not answer.endswith(b"\n"):
            print(file=sys.stderr)
    return answer.decode(errors="replace").strip().lower() if answer else None


def add_yes_option(parser: ArgumentParser, help: str = "do not ask first") -> None:
    parser.add_argument("-y", "--yes", action="store_true", help=help)


def agreed(explanation: str, *, yes: bool) -> bool:
    """Returns whether a command may overwrite or delete: `-y` was given, or a person says yes.

    Raises CrenelError if there is nobody to ask.
    """
    if yes:
        return True
    if not can_ask():
        say(explanation)
        raise CrenelError("nothing was changed: there is no terminal to ask at. Add -y to go on")
    if not (answer := confirm(explanation, "Go on?", default=False)):
        say("nothing was changed")
    return answer


def may_export_to(target: Path, *, yes: bool) -> bool:
    """Returns whether an export may be written. It asks if that would replace a file's content."""
    from ..engine.audit.output_file import check_output

    check_output(target)
    is_free = not (target.exists() and target.stat().st_size)
    return is_free or agreed(f"{target} exists already, and this replaces it", yes=yes)
