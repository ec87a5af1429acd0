"""Finishes with the workspace of a run whose supervisor and monitor were both killed."""

import os
from pathlib import Path

from ..config.user import user_config
from ..guest.counters import DIRTIED
from ..model.project import Project
from ..record.events import RunEvent
from ..util.errors import CrenelError
from .attribution.rules import Period
from .attribution.sandbox_activity import SandboxActivity
from .checkpoints.history import History
from .checkpoints.snapshot import Snapshot
from .options import WorkspaceOptions, store_cap
from .private_folder import STARTING_SNAPSHOT, PrivateFolder, RunInfo
from .shared import SharedWorkspace
from .watcher import Watcher

# Seconds that a sandbox may have outlived its monitor's last sign of life.
_OUTLIVED = 5


class _KilledRunActivity(SandboxActivity):
    """Counts the sandbox as at work for as long as its run was alive."""

    alive: Period = 0, 0, DIRTIED

    def periods(self, run_id: str, since: float) -> list[Period] | None:
        return [self.alive] if run_id == self._run_id else super().periods(run_id, since)


def recover(folder: PrivateFolder, about: RunInfo) -> list[str]:
    """Brings git's work back and takes the last checkpoint. Returns any warnings.

    The caller has claimed the folder. It is removed, unless this raises CrenelError.
    """
    warnings: list[str] = []

    def report(event: RunEvent) -> None:
        warnings.extend([event.msg] if event.is_warning else [])

    root, began = Path(about.workspace), folder.began()
    sandboxes = _KilledRunActivity(folder.run_id, root, began)
    sandboxes.alive = began, folder.last_alive() + _OUTLIVED, DIRTIED
    cap = store_cap(user_config())
    options = WorkspaceOptions(Project.at(root), about.excluded is not None, (), cap, ())
    workspace = SharedWorkspace(options, folder, Watcher(), sandboxes, report)
    try:
        workspace.resume(_last_snapshot(folder, about), began)
        workspace.finish([], began, expected=False)
    except OSError as error:
        raise CrenelError(f"{error.strerror}: {os.fsdecode(error.filename or root)}") from None
    finally:
        if workspace.store:
            workspace.store.close()
    folder.remove()
    return warnings


def _last_snapshot(folder: PrivateFolder, about: RunInfo) -> Snapshot | None:
    """Returns the run's first checkpoint with all its steps applied."""
    history = History(folder.run_id)
    if about.excluded is None or not (folder.path / STARTING_SNAPSHOT).exists():
        return None
    snapshot = Snapshot(Path(about.workspace), folder.path / STARTING_SNAPSHOT, about.excluded)
    for step in history.steps():
        snapshot.apply(
            (path, new and (new.mode, new.content, new.size, 0, 0))
            for path, _, new, _ in history.load(step.digest).files
        )
    return snapshot
