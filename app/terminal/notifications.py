"""Builds the line, title, bell and desktop notification that tell a person that a request waits."""

import os
import shlex

from ...engine.control.messages import Question, destination_of
from ...engine.model.cause import without_repeats
from ...engine.model.zones import MAIN
from ...engine.util.text import clip, escape_controls
from ...engine.view.question_text import held_for, size_text

# Leaves room on one line for the key that answers.
PATH_WIDTH = 40
# Enough to recognise a tool call or a command. `crenel pending` shows more.
STEP_WIDTH = 50
# Room for a few secrets' names and their file.
REASON_WIDTH = 160


def destination(question: Question) -> str:
    return escape_controls(destination_of(question))


def waiting_line(question: Question, how: str) -> str:
    asked = clip(
        escape_controls(f"{question['method'] or 'TCP'} {question['path']}".strip()), PATH_WIDTH
    )
    size = size_text(question["size"]) if "size" in question else ""
    about = ", ".join(filter(None, (asked, size, clip(held_for(question), REASON_WIDTH))))
    return f"crenel: {_subject(question)} waits for you ({about}). {how}{_claim(question)}"


def _subject(question: Question) -> str:
    zone = question.get("zone", MAIN)
    return destination(question) + f" from the zone {zone}" * (zone != MAIN)


def how_to_answer(question: Question, run_id: str, hotkey: str | None) -> str:
    """Returns the advice for the line: the dashboard's hotkey if it works, or else a command."""
    can_mask = question.get("can_mask")
    if hotkey and "secrets" in question:
        return f"Press {hotkey} to send{', mask' if can_mask else ''} or deny it"
    if hotkey:
        return f"Press {hotkey} to answer"
    command = f"crenel approve {run_id[:8]} {shlex.quote(destination(question))}"
    if held_for(question) or "zone" in question:
        command += f" --question {question['id']}"
    return f"Answer in `crenel`, or with `{command}{' [--mask]' if can_mask else ''}`"


def _claim(question: Question) -> str:
    """Returns the cause that the sandbox claims, if a tool call: people know their own commands.

    It is printed last, so that it cannot pass for the destination or the way to answer.
    """
    chain = question["cause"][-2:]
    steps = [clip(escape_controls(step), STEP_WIDTH) for step in without_repeats(chain)]
    return f". Unverified cause: {' → '.join(steps)}" if len(chain) > 1 else ""


def title(destinations: list[str], hotkey: str | None) -> str:
    """Returns the terminal's title while requests wait, with what matters in its first words."""
    if not destinations:
        return ""
    more = f" and {len(destinations) - 1} more" * (len(destinations) > 1)
    return f"[!] Request waits: {clip(destinations[0], PATH_WIDTH)}{more} ({hotkey or 'crenel'})"


def alert(question: Question) -> bytes:
    return announcement(f"{_subject(question)} waits for your answer")


def announcement(text: str) -> bytes:
    """Returns a bell, and a desktop notification in the form that this terminal knows."""
    text = escape_controls(text).replace(";", "")
    knows_9 = "kitty" in os.environ.get("TERM", "") or "iTerm" in os.environ.get("TERM_PROGRAM", "")
    notification = f"9;Crenel: {text}" if knows_9 else f"777;notify;Crenel;{text}"
    return f"\a\x1b]{notification}\x1b\\".encode()
