"""Explains a failure that names one of the host's variables, which the sandbox does not get."""

import os
import re
from collections.abc import Container

from ...util.text import first_few

_NAME = re.compile(r"(?<![\w-])[A-Z][A-Z\d]*(?:_[A-Z\d]+)+\b|(?<=\$)\w+|(?<=\$\{)\w+|\b[A-Z]{4,}\b")
# The shell's own, and those that would only lead to something of the host that is out of reach.
_USELESS = re.compile(
    r"(?:OLD)?PWD|SHLVL|TMPDIR|HOSTNAME|\w+_PROXY|TMUX\w*|(?:XDG|DBUS|SSH|CRENEL)_\w+|\w*DISPLAY",
    re.IGNORECASE,
)
_SCREEN = re.compile(r"\b(?:WAYLAND_)?DISPLAY\b|[Oo]pen (?:X )?[Dd]isplay|X11|X [Ss]erver")


def about_variables(text: str, inside: Container[str]) -> list[str]:
    """Returns lines for the summary. `text` is the command and its last output."""
    lines: list[str] = []
    named = dict.fromkeys(_NAME.findall(text))
    missed = (name for name in named if os.environ.get(name) and name not in inside)
    if names := [name for name in missed if not _USELESS.fullmatch(name)]:
        lines.append(
            f"your {first_few(names)} did not go into the sandbox. Pass one with: -e {names[0]}. "
            "To keep a token from the command, grant it: crenel grant --help"
        )
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_screen and _SCREEN.search(text):
        lines.append(
            "the sandbox cannot reach your screen or clipboard. Run the program headless or "
            "under xvfb-run, or run that step on the host"
        )
    return lines
