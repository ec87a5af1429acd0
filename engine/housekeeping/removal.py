"""Removes runs, and marks them to be kept.

A run leaves the list in one step, by a rename into the trash. So no reader meets half a run, and
whoever empties the trash next finishes a removal that was interrupted.
"""

import fcntl
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..config.user import user_config
from ..record import runs
from ..record.metadata import modified
from ..record.runs import Run
from ..record.schema import KEEP_MARK
from ..util import paths
from ..util.errors import CrenelError
from .retention_holds import is_closed, why_it_stays
from .seals import keep_seals

_HOUR = 3600


@contextmanager
def exclusive(*, wait: bool = True) -> Generator[None]:
    """Held from the decision that a run may go until it has. May raise BlockingIOError."""
    with (paths.make_private(paths.state_dir()) / "removal.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def set_kept(run: Run, kept: bool) -> None:
    with exclusive():
        mark = _as_it_is_now(run).folder / KEEP_MARK
        if kept:
            mark.touch(0o600)
        else:
            mark.unlink(missing_ok=True)


def destroy_run(run: Run, *, force: bool = False, collect: bool = True) -> None:
    """Raises CrenelError for a run that stays. `force` overrides every reason but running.

    Without `collect`, its checkpoints stay until `collect_checkpoints` is called.
    """
    with exclusive():
        run = _as_it_is_now(run)
        if run.state == "running":
            raise CrenelError(f"run {run.short_id} is running. First `crenel stop {run.short_id}`")
        if not force and (reason := why_it_stays(run)):
            raise CrenelError(
                f"run {run.short_id} {reason}. "
                f"`crenel destroy --force {run.short_id}` removes it all the same"
            )
        if is_closed(run):
            run.folder.chmod(paths.PRIVATE)
        with suppress(OSError):  # This is how room is made on a disk too full to take a seal.
            keep_seals([run])
        discard(run.folder)
        paths.remove_tree(paths.private_dir(run.id))
    empty_trash()
    if collect:
        collect_checkpoints()


def discard(folder: Path) -> None:
    """The new name is in the same folder, which a full disk still allows."""
    folder.rename(folder.with_name(f".trash_{folder.name}"))


def empty_trash() -> None:
    for folder in paths.runs_dir().glob(".trash_*"):
        with suppress(OSError):  # Another process is emptying it too, or a later one may manage.
            if folder.is_symlink():
                folder.unlink()
            else:
                paths.remove_tree(folder)


def collect_checkpoints(*, if_due: bool = False) -> None:
    """Removes the checkpoints of runs that are gone. With `if_due`, only once an hour."""
    stamp = paths.checkpoints_dir() / "collected"
    if not stamp.parent.exists() or (if_due and modified(stamp) > time.time() - _HOUR):
        return
    is_new = not stamp.exists()
    stamp.touch()
    if not (if_due and is_new):
        from ..workspace.checkpoints.collection import collect

        collect(user_config().max_store_mb * 1_000_000)


def _as_it_is_now(run: Run) -> Run:
    if not run.folder.is_dir():
        raise CrenelError(f"run {run.short_id} has just been removed")
    return runs.load(run.folder)
