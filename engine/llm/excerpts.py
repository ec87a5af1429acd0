"""Makes the record's excerpts of a tool's input and output: redacted first, then cut."""

import orjson

from ..record.redaction.redactor import Redactor, mask
from ..util.text import clip, escape_controls
from .buffer import Json
from .matching import ToolCommand

# Characters of a tool's input, and of its output.
EXCERPT_LIMIT = 2000
# Redaction looks this far past the cut, so that a secret which straddles it is still found.
LOOK_AHEAD = 8192
# Characters of a tool call in a question or a line of the span tree.
LABEL_LIMIT = 120
NAME_LIMIT = 100

# What best says, in the input of a tool that runs no command, what the call is about.
_SUBJECTS = ("url", "query", "pattern", "file_path", "path", "description")


def excerpt(value: Json | str, redactor: Redactor, limit: int = EXCERPT_LIMIT) -> str:
    if not isinstance(value, str):
        return clip(orjson.dumps(redactor.value(value)).decode(), limit)
    data = value[: limit + LOOK_AHEAD].encode(errors="backslashreplace")
    end = len(value[:limit].encode(errors="backslashreplace"))
    text = mask(data, redactor.find(data), 0, end).decode(errors="replace")
    return clip(text + "…" * (len(value) > limit), limit)


def subject_of(input: Json | str, commands: list[ToolCommand]) -> Json | str:
    if stated := [command.text for command in commands if command.stated]:
        return "; ".join(stated)
    if isinstance(input, str):
        return input
    return next((value for value in map(input.get, _SUBJECTS) if isinstance(value, str)), input)


def label(name: str, subject: Json | str, redactor: Redactor) -> str:
    """Returns one line that names a tool call, such as `Bash: pip install foo`."""
    about = " ".join(excerpt(subject, redactor).split()) if subject else ""
    return clip(escape_controls(f"{name}: {about}" if about else name), LABEL_LIMIT)
