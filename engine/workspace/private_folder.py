"""The folder that holds what a run still owes its workspace. It lasts until all of it is done."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import paths
from ..errors import CrenelError

_ABOUT = "run.json"


class About(NamedTuple):
    workspace: str
    excluded: list[str] | None
    """The paths that checkpoints leave out, or None if the run takes no checkpoints."""


class PrivateFolder:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.path = paths.private_dir(run_id)
        self.git, self.guard = self.path / "git", self.path / "guard"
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

    def begin(self, about: About) -> None:
        """Notes that the command is about to start. From here on there is something to recover."""
        paths.write_private(self.path / _ABOUT, json.dumps(about._asdict()).encode())

    def about(self) -> About | None:
        with suppress(OSError, ValueError, TypeError):
            return About(**json.loads((self.path / _ABOUT).read_bytes()))
        return None

    def overlaps(self, folder: Path) -> bool:
        theirs = Path(about.workspace) if (about := self.about()) else None
        return bool(theirs and (theirs.is_relative_to(folder) or folder.is_relative_to(theirs)))

    def touch(self) -> None:
        """Notes that the run is still alive."""
        with suppress(OSError):
            os.utime(self.path)

    def began(self) -> float:
        return (self.path / _ABOUT).stat().st_mtime

    def last_alive(self) -> float:
        return self.path.stat().st_mtime

    def remove(self) -> None:
        (self.path / _ABOUT).unlink(missing_ok=True)
        paths.remove_tree(self.path)


def recover_crashed(here: Path | None) -> Iterator[str]:
    """Finishes with the workspaces of runs that were killed, and yields what to tell the user.

    It costs next to nothing when there are none. A failure is told only in the workspace `here`.
    """
    for folder in PrivateFolder.all():
        if not folder.claim():
            continue
        try:
            if not (about := folder.about()):
                folder.remove()
            elif os.path.isdir(about.workspace):
                from .recovery import recover

                warnings = recover(folder, about)
                yield f"run {folder.run_id[:8]} ended abruptly; its last work is now recovered"
                yield from warnings
            elif not paths.run_dir(folder.run_id).exists():
                folder.remove()
        except CrenelError as error:
            if here and folder.overlaps(here):
                yield f"work of run {folder.run_id[:8]} still waits in {folder.path}: {error}"
        finally:
            folder.release()
