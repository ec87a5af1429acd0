"""Finds the run and the paths that a user means, from where they stand."""

import os
from pathlib import Path

from ...model.project import Project
from ...record.runs import Run, all_runs
from ...util.errors import CrenelError
from ..checkpoints.history import History
from ..undo import log


def runs_here() -> list[Run]:
    """Lists the runs of the current folder's project. Raises CrenelError if there are none.

    Those whose workspace holds the folder come first. Within each group the newest does.
    """
    here = _current_folder()
    runs = [(run, Path(run.metadata["cwd"])) for run in all_runs() if not run.problem]
    project = Project.at(here).state
    related = {folder for folder in {f for _, f in runs} if Project.at(folder).state == project}
    around = [run for run, folder in runs if here.is_relative_to(folder)]
    beside = [run for run, folder in runs if folder in related and not here.is_relative_to(folder)]
    if not around and not beside:
        raise CrenelError("no run was made in this project. Name one from `crenel list --all`")
    return around + beside


def last_undone_here() -> Run:
    """Returns the run of this project with the latest undo that has not been redone."""
    runs = runs_here()
    undos = ((log.in_force(log.operations(History(run.id))), run) for run in runs)
    times = [(found[-1].time, run) for found, run in undos if found]
    return max(times, key=lambda each: each[0])[1] if times else runs[0]


def relative_to(workspace: Path, typed: str) -> str:
    """Returns a path as checkpoints name it. It need not exist, and may be a link."""
    if not typed:
        raise CrenelError("an empty string is not a path. `.` is the current folder")
    path = Path(os.path.normpath(typed if os.path.isabs(typed) else _current_folder() / typed))
    for spelling in (path, path.parent.resolve() / path.name, path.resolve()):
        if spelling.is_relative_to(workspace):
            return str(spelling.relative_to(workspace))
    raise CrenelError(f"{path} is outside the run's folder, {workspace}")


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise CrenelError("the current folder has been deleted. Change to another") from None
