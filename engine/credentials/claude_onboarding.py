"""Claude Code's first-run screens ask for a login even when it has a subscription's token."""

import json
import os
from contextlib import suppress
from pathlib import Path, PurePath

from .safe_home_write import place

_STATE = PurePath(".claude.json")
_DONE = "hasCompletedOnboarding"
# A larger file has been through those screens long ago.
SIZE_LIMIT = 1024 * 1024


def skip_onboarding(home: Path) -> None:
    """Leaves alone anything but a missing file or a small JSON object."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        state = _read(home / _STATE) if os.path.lexists(home / _STATE) else {}
        if _DONE not in state:
            place(home, _STATE, json.dumps(state | {_DONE: True}).encode())


def _read(path: Path) -> dict[str, object]:
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return json.loads(os.read(file, SIZE_LIMIT))
    finally:
        os.close(file)
