"""Manages a run's private folder, which holds its git directories and its first checkpoint.

The folder lasts until all of the run's work is in the workspace. So one that no process has locked
belongs to a run that was killed, and the next command recovers it.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..record.runs import is_alive
from ..util import paths

STARTING_SNAPSHOT = "snapshot"
"""The file that holds the run's first checkpoint, until its last is taken."""

_INFO = "run.json"
# Seconds that a command waits for the monitor of a killed supervisor.
_PATIENCE = 10


class RunInfo(NamedTuple):
    """Holds what a recovery must know of a run. It is stored as JSON."""

    workspace: str
    inode: int
    """The workspace's, since another folder may take its place."""
    excluded: list[str] | None
    """The paths that checkpoints leave out, or None if the run takes no checkpoints."""
    origin: str | None = None
    """The user's folder, if the workspace is an isolated run's copy of it."""


class PrivateFolder:
    """Creates, locks and removes one run's private folder."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.path = paths.private_dir(run_id)
        self.git, self.guard = self.path / "git", self.path / "guard"
        self.home = self.path / "home"
        """Where a run has a home of its own, which is merged into the project's at the end."""
        self._lock: int | None = None

    @classmethod
    def all(cls) -> list["PrivateFolder"]:
        with suppress(OSError):
            return [cls(name) for name in os.listdir(paths.private_dir("")) if name[0] != "."]
        return []

    def create(self) -> None:
        """Makes the folder appear already locked, so that it is never taken for a crashed run's."""
        draft = paths.make_private(self.path.with_name(f".{self.run_id}"))
        self._lock = os.open(draft, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        for folder in (self.git, self.guard):
            (draft / folder.name).mkdir(paths.PRIVATE)
        draft.rename(self.path)

    def claim(self) -> bool:
        """Locks the folder, unless it has gone or another process looks after it."""
        with suppress(OSError):
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return self.path.exists()
        self.release()
        return False

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def begin(self, info: RunInfo) -> None:
        """Notes that the command is about to start. From here on there is something to recover."""
        paths.write_private(self.path / _INFO, json.dumps(info._asdict()).encode())

    def info(self) -> RunInfo | None:
        """Returns what `begin` noted, or None if the command has not begun."""
        with suppress(OSError, ValueError, TypeError):
            return RunInfo(**json.loads((self.path / _INFO).read_bytes()))
        return None

    def is_recoverable(self) -> bool:
        """Says whether the run's command has begun, and its workspace is still in its place."""
        with suppress(OSError):
            return bool((info := self.info()) and os.stat(info.workspace).st_ino == info.inode)
        return False

    def has_ended(self) -> bool:
        return (record := paths.run_dir(self.run_id)).exists() and not is_alive(record)

    def overlaps(self, folder: Path, *, as_copy: bool = False) -> bool:
        """Returns whether the run's workspace is in this folder, or around it.

        With `as_copy`, an isolated run counts as being in the folder that it has a copy of.
        """
        info = self.info()
        places = filter(None, [info.workspace, info.origin if as_copy else None] if info else [])
        return any(Path(at).is_relative_to(folder) or folder.is_relative_to(at) for at in places)

    def touch(self) -> None:
        """Notes that the run is still alive."""
        with suppress(OSError):
            os.utime(self.path)

    def began(self) -> float:
        return (self.path / _INFO).stat().st_mtime

    def last_alive(self) -> float:
        return self.path.stat().st_mtime

    def remove(self) -> None:
        (self.path / _INFO).unlink(missing_ok=True)
        paths.remove_tree(self.path)


def recover_crashed(here: Path) -> Iterator[str]:
    """Finishes with the workspaces of runs that were killed, and yields what to tell the user.

    For a run in the workspace `here`, it also waits for a monitor that is finishing, and tells of
    a failure.
    """
    for folder in PrivateFolder.all():
        is_here = folder.overlaps(here, as_copy=True)
        deadline = time.monotonic() + _PATIENCE * (is_here and folder.has_ended())
        while not (claimed := folder.claim()) and folder.info() and time.monotonic() < deadline:
            time.sleep(_PATIENCE / 200)
        if not claimed:
            continue
        try:
            yield from _recover(folder)
        except Exception as error:  # No fault here may keep every command from working.
            if is_here:
                yield f"work of run {folder.run_id[:8]} still waits in {folder.path}: {error}"
        finally:
            folder.release()


def _recover(folder: PrivateFolder) -> Iterator[str]:
    if (info := folder.info()) and folder.is_recoverable():
        from .recovery import recover

        warnings = recover(folder, info)
        yield f"run {folder.run_id[:8]} ended abruptly; its last work is now recovered"
        yield from warnings
    elif not (info and paths.run_dir(folder.run_id).exists()):
        folder.remove()
