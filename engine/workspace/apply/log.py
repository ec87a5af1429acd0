"""Stores the applies of an isolated run as a history of the user's folder.

Each apply is an operation and a step at once. So it is logged before it writes, is finished after a
kill, and is undone and redone, by the code that does all this for a run's own steps.
"""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from ...util import paths
from ...util.errors import CrenelError
from ..checkpoints.changes import Changes, FileChange, Step
from ..checkpoints.history import APPLIES, History, Operation, in_force

_SOURCES = "sources"


class ApplySource(NamedTuple):
    """Says what an apply took from the copy. It is stored as JSON."""

    digest: str
    """Names the stored `Changes` that it took, from the base to the copy."""
    branch: str | None
    commits: list[str]
    git_mark: str | None
    """What the git plan needs in order to go on from here. None if no git work was taken."""
    events: dict[str, int]
    """How far it reached, as `CopyWork.event_counts`."""
    is_whole: bool
    """Whether it was asked for all the work, and not for some paths."""


class LoggedApply(NamedTuple):
    """Describes one apply, and how much of it is in force."""

    log: "ApplyLog"
    number: int
    """As a step of its log, from 1."""
    operation: Operation
    source: ApplySource
    made: Changes
    """What it changed in the user's folder and repositories."""
    undone_paths: set[str]
    is_undone: bool
    """Whether nothing of it is left to undo."""
    has_git: bool
    """Whether it brought git work that is still there."""

    @property
    def undone(self) -> str:
        """Returns how far it is undone, in the words that are used of a step."""
        return "yes" if self.is_undone else "partly" if self.undone_paths else "no"

    def taken(self) -> list[FileChange]:
        return self.log.load(self.source.digest).files

    def paths_in_force(self) -> set[str]:
        """Returns the paths that count as applied. Until it has finished, there are none."""
        is_gone = self.is_undone or (self.source.branch and not self.has_git)
        if is_gone or self.operation.ended is None:
            return set()
        return {path for _, path in self.operation.files} - self.undone_paths


class ApplyLog(History):
    """Reads and writes the applies that were made while a run was the newest of its copy."""

    is_watched = False

    def __init__(self, run_id: str) -> None:
        super().__init__(run_id)
        self._run = History(run_id)
        self.folder = self._run.folder / APPLIES

    def exists(self) -> bool:
        return self._run.origin is not None

    @property
    def workspace(self) -> Path:
        if not (origin := self._run.origin):
            raise CrenelError(f"run {self.run_id[:8]} has no checkpoints of an isolated copy")
        return origin

    @property
    def origin(self) -> None:
        return None

    def steps(self) -> list[Step]:
        applies = (each for each in self.operations() if each.kind == "apply")
        return [
            Step(number, each.time, [], each.digest, len(each.files), 0, 0)
            for number, each in enumerate(applies, 1)
        ]

    def locked(self) -> AbstractContextManager[None]:
        return one_at_a_time()

    def save_source(self, number: int, source: ApplySource) -> None:
        """Stores the source of the operation that is about to be logged with this number."""
        file = self.folder / _SOURCES / f"{number}.json"
        paths.write_private(file, json.dumps(source._asdict()).encode())
        for path in (self.changes_file(source.digest), file, file.parent):
            paths.sync_path(path)

    def applies(self) -> list[LoggedApply]:
        """Lists the applies, oldest first."""
        log = self.operations()
        undos = in_force(log)
        found: list[LoggedApply] = []
        for place, operation in enumerate(each for each in log if each.kind == "apply"):
            stored = json.loads((self.folder / _SOURCES / f"{operation.number}.json").read_bytes())
            made = self.load(operation.digest)
            files = {path for undo in undos for at, path in undo.files if at == place}
            git = {index for undo in undos for at, index in undo.git if at == place}
            # A folder stays for as long as it holds something else.
            written = [each for each in made.files if not each.is_of_folder]
            is_left = len(git) < len(made.git) or any(each.path not in files for each in written)
            is_undone = bool(files or git) and not is_left
            has_git = bool(operation.git) and operation.ended is not None and not is_undone
            has_git = has_git and all(made.git[index].kind == "index" for index in git)
            parts = ApplySource(**stored), made, files, is_undone, has_git
            found.append(LoggedApply(self, place + 1, operation, *parts))
        return found


def one_at_a_time() -> AbstractContextManager[None]:
    """Waits for any other apply, or undo of one, and keeps the next away until the block ends.

    There is one lock for all folders, since one workspace may lie in another.
    """
    return paths.locked(paths.make_private(paths.checkpoints_dir()) / "apply.lock")
