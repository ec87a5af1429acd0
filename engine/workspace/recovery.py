"""Finishes with the workspace of a run whose supervisor and monitor were both killed."""

import os
from pathlib import Path

from ..config.user import user_config
from ..guest.counters import DIRTIED
from ..model.project import Project
from ..record.events import RunEvent
from ..util.errors import CrenelError
from .attribution.sandbox_activity import SandboxActivity
from .checkpoints.history import History
from .checkpoints.snapshot import Snapshot
from .checkpoints.store import Store
from .isolated.copies import WorkspaceCopy
from .isolated.preparation import ClaimedCopy
from .isolated.workspace import IsolatedWorkspace
from .private_folder import STARTING_SNAPSHOT, PrivateFolder, RunInfo
from .shared import SharedWorkspace
from .watcher import Watcher

# Seconds that a sandbox may have outlived its monitor's last sign of life.
_OUTLIVED = 5


def recover(folder: PrivateFolder, info: RunInfo) -> list[str]:
    """Brings git's work back and takes the last checkpoint. Returns any warnings.

    The caller has claimed the folder. It is removed, unless this raises CrenelError.
    """
    warnings: list[str] = []

    def report(event: RunEvent) -> None:
        warnings.extend([event.msg] if event.is_warning else [])

    root, began = Path(info.workspace), folder.began()
    # No supervisor is left to ask, so the sandbox counts as at work for as long as its run lived.
    alive = began, folder.last_alive() + _OUTLIVED, DIRTIED
    sandboxes = SandboxActivity(folder.run_id, root, began, assumed=[alive])
    cap = user_config().store_cap
    parts = cap, folder, Watcher(), sandboxes, report
    if info.origin:
        workspace = IsolatedWorkspace(ClaimedCopy(WorkspaceCopy(root.parent), None), *parts)
    else:
        workspace = SharedWorkspace(Project.at(root), *parts)
    try:
        workspace.take_over(began)
        if info.excluded is not None and (first := folder.path / STARTING_SNAPSHOT).exists():
            snapshot = Snapshot(root, first, info.excluded)
            _apply_steps(workspace.history, snapshot)
            workspace.start_from(snapshot, Store())
        workspace.finish([], began, expected=False)
    except OSError as error:
        raise CrenelError(f"{error.strerror}: {os.fsdecode(error.filename or root)}") from None
    finally:
        if workspace.store:
            workspace.store.close()
    folder.remove()
    return warnings


def _apply_steps(history: History, snapshot: Snapshot) -> None:
    """Brings the run's first checkpoint up to its last step."""
    for step in history.steps():
        snapshot.apply(
            (path, new and (new.mode, new.content, new.size, 0, 0))
            for path, _, new, _ in history.load(step.digest).files
        )
