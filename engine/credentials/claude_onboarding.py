"""Skips Claude Code's first-run screens, which ask for a login despite a subscription's token."""

import json
import os
from contextlib import suppress
from pathlib import Path, PurePath

from .safe_home_write import write_in_home

_STATE = PurePath(".claude.json")
_DONE = "hasCompletedOnboarding"
# A larger file has been through those screens long ago.
SIZE_LIMIT = 1024 * 1024


def skip_onboarding(home: Path) -> None:
    """Marks onboarding as done, if the state file is missing or a small JSON object."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        state = _read(home / _STATE) if os.path.lexists(home / _STATE) else {}
        if _DONE not in state:
            write_in_home(home, _STATE, json.dumps(state | {_DONE: True}).encode())


def _read(path: Path) -> dict[str, object]:
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return json.loads(os.read(file, SIZE_LIMIT))
    finally:
        os.close(file)
