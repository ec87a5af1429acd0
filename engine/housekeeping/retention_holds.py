"""Tells why a run must stay, whatever its age."""

import os

from ..export.backlog import is_waiting
from ..record.runs import Run
from ..record.schema import FORMAT, KEEP_MARK
from ..workspace.private_folder import PrivateFolder


def why_it_stays(run: Run) -> str | None:
    """Returns the reason as words to follow "run 0192f0a1", or None if the run may be removed."""
    if run.state == "running":
        return "is running"
    if is_unreadable(run):
        return "cannot be read"
    if is_kept(run):
        return "is kept"
    if run.metadata["format"] > FORMAT:
        return "was written by a later Crenel"
    if PrivateFolder(run.id).is_recoverable():
        return "has git work that has not come back to its repository"
    if is_waiting(run):
        return "waits to be shipped"
    return None


def is_unreadable(run: Run) -> bool:
    """Returns whether the run's folder is unreadable, as after `sudo crenel run`.

    Then nothing tells whether it is running, or kept.
    """
    return not os.access(run.folder, os.R_OK | os.X_OK)


def is_kept(run: Run) -> bool:
    return os.path.lexists(run.folder / KEEP_MARK)
