"""Defines what a run is doing, as a live status gives it and as the run's folder keeps it."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

import orjson

from ..util import paths

_FILE = "activity.json"

type LiveState = Literal["working", "approval", "waiting", "reconnecting"]
type ActivityState = LiveState | Literal["review", "ended", "failed", "crashed"]

STATE_WORDS: dict[ActivityState, str] = {
    "working": "working",
    "approval": "waiting for approval",
    "waiting": "waiting for you",
    "reconnecting": "reconnecting",
    "review": "changes to review",
    "ended": "ended",
    "failed": "failed",
    "crashed": "crashed",
}
# A shell's codes for SIGHUP, SIGINT and SIGTERM. A run that was told to stop has not failed.
_STOPPED = (129, 130, 143)


class ActivityRecord(TypedDict):
    """Each text is one line, which is redacted and safe to show, or else is empty."""

    state: LiveState
    """It means nothing once the run has ended."""
    is_reconnecting: bool
    """Whether its pod is out of reach. A question that waits is the state even then."""
    since: float
    """When that state began, in seconds since the epoch."""
    needs: int
    """How many times the run has begun to need the user."""
    project: str
    branch: str
    task: str
    """The first thing that the person typed to the agent."""
    action: str
    """The latest tool call, or else the latest command."""
    said: str
    """The end of the agent's words, if they ended its turn."""
    files: int
    added: int
    removed: int
    """These three are net, and leave out changes from outside."""
    is_reviewed: bool
    """Whether a person has seen the changes of the ended run, or at least their summary."""


def blank() -> ActivityRecord:
    texts = dict.fromkeys(("project", "branch", "task", "action", "said"), "")
    counts = dict.fromkeys(("needs", "files", "added", "removed"), 0)
    flags = dict.fromkeys(("is_reconnecting", "is_reviewed"), False)
    return cast(ActivityRecord, {"state": "working", "since": 0.0} | texts | counts | flags)


def has_failed(exit_code: int | None) -> bool:
    return bool(exit_code) and exit_code not in _STOPPED


def store(folder: Path, activity: ActivityRecord) -> None:
    with suppress(OSError):  # A full disk, which the record reports.
        paths.write_private(folder / _FILE, orjson.dumps(activity))


def load(folder: Path) -> ActivityRecord | None:
    """Returns None if the file is damaged, or absent as in the runs of earlier releases."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = orjson.loads((folder / _FILE).read_bytes())
        stored = cast(Any, {"is_reconnecting": False}) | stored  # Older files lack it.
        is_whole = all(type(stored[name]) is type(value) for name, value in blank().items())
        return stored if is_whole and stored["state"] in STATE_WORDS else None
    return None


def mark_reviewed(folder: Path) -> None:
    """Notes that a person has looked at an ended run's changes, so it no longer asks for that."""
    if (activity := load(folder)) and not activity["is_reviewed"]:
        store(folder, {**activity, "is_reviewed": True})
