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
from .options import WorkspaceOptions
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
    options = WorkspaceOptions(Project.at(root), info.excluded is not None, (), cap, ())
    workspace = SharedWorkspace(options, folder, Watcher(), sandboxes, report)
    try:
        workspace.resume(_last_snapshot(folder, info), began)
        workspace.finish([], began, expected=False)
    except OSError as error:
        raise CrenelError(f"{error.strerror}: {os.fsdecode(error.filename or root)}") from None
    finally:
        if workspace.store:
            workspace.store.close()
    folder.remove()
    return warnings


def _last_snapshot(folder: PrivateFolder, info: RunInfo) -> Snapshot | None:
    """Returns the run's first checkpoint with all its steps applied."""
    history = History(folder.run_id)
    if info.excluded is None or not (folder.path / STARTING_SNAPSHOT).exists():
        return None
    snapshot = Snapshot(Path(info.workspace), folder.path / STARTING_SNAPSHOT, info.excluded)
    for step in history.steps():
        snapshot.apply(
            (path, new and (new.mode, new.content, new.size, 0, 0))
            for path, _, new, _ in history.load(step.digest).files
        )
    return snapshot
