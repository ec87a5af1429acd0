"""Crenel's own messages. They go to stderr, so that stdout stays the command's or the data's."""

import sys

from ..engine.text import inert


def say(message: str) -> None:
    """Lines after the first are indented under it."""
    text = "\n  ".join(map(inert, message.split("\n")))
    print(f"crenel: {text}", file=sys.stderr, flush=True)
