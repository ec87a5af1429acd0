"""Names a tool call in one line. Viewers use it too, so it imports nothing that records."""

import re

from ..util.text import clip, escape_controls
from .matching import ToolCommand
from .messages import Json

# Characters of a tool call in a question or a line of the span tree.
LABEL_LIMIT = 120

# What best says, in the input of a tool that runs no command, what the call is about.
_SUBJECTS = ("url", "query", "pattern", "file_path", "filePath", "path", "description")
# A file in one of Codex's patches, which may be within a string of a script.
_PATCHED = re.compile(r"\*\*\* (?:Add|Update|Delete) File: (.{1,500}?)(?:\n|\\n)")


def subject_of(input: Json | str, commands: list[ToolCommand]) -> Json | str:
    if stated := [command.text for command in commands if command.stated]:
        return "; ".join(stated)
    if isinstance(input, str):
        return edited_files(input, _PATCHED.findall(input)) or input
    return next((value for value in map(input.get, _SUBJECTS) if isinstance(value, str)), input)


def edited_files(input: Json | str, paths: list[str]) -> str:
    """Lists the files that a call edits. A script's `exec: a.py` would read as if it ran one."""
    return "apply_patch " * bool(paths and is_script(input)) + ", ".join(paths)


def is_script(input: Json | str) -> bool:
    return isinstance(input, str) and not is_patch(input)


def is_patch(text: str) -> bool:
    return text.lstrip().startswith("*** Begin Patch")


def label_line(name: str, subject: str) -> str:
    """Returns a line such as `Bash: pip install foo`, given a subject that has been redacted."""
    about = " ".join(subject.split(maxsplit=LABEL_LIMIT))
    return clip(
        escape_controls((f"{name}: {about}" if about else name)[: 2 * LABEL_LIMIT]), LABEL_LIMIT
    )
