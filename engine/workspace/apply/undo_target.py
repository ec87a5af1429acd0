"""Tells what an undo or a redo of a run acts on: its own steps, or one of its applies."""

from ..checkpoints.history import History, in_force
from ..diff.timeline import Selection
from ..isolated.copies import chain_of
from .log import ApplyLog


def histories_of(run_id: str) -> list[History]:
    """Lists the run's own history and, if it is isolated, the logs of its copy's applies."""
    own = History(run_id)
    return [own, *_logs(own)]


def to_undo(run_id: str, selection: Selection) -> tuple[History, Selection]:
    """Returns the latest apply that is in force, if there is one and no step was chosen.

    With paths, it is the latest that changed any of them. Otherwise the run's own steps are meant.
    """
    own, covers = History(run_id), selection.path_filter()
    if selection.step is None and selection.after is None:
        for each in reversed([one for log in _logs(own) for one in log.applies()]):
            left = {c.path for c in each.made.files if not c.is_of_folder} - each.undone_paths
            is_meant = any(map(covers, left)) if selection.paths else any(each.made)
            if is_meant and not each.is_undone:
                return each.log, selection._replace(step=each.number)
    return own, selection


def to_redo(run_id: str) -> History:
    """Returns the history with the latest undo that is in force, or else the run's own.

    An apply that was undone and then made again is not redone.
    """
    own, *logs = histories_of(run_id)
    applies = (each for log in logs for each in log.operations() if each.kind == "apply")
    applied = max((each.time for each in applies), default=0)
    latest = [(last_undo(log), log) for log in logs]
    candidates = [(last_undo(own), own), *(each for each in latest if each[0] > applied)]
    return max(candidates, key=lambda each: each[0])[1]


def last_undo(history: History) -> float:
    """Returns the time of the latest undo that has not been redone, or 0."""
    return undos[-1].time if (undos := in_force(history.operations())) else 0


def _logs(history: History) -> list[ApplyLog]:
    return [*map(ApplyLog, chain_of(history.run_id))] if history.origin else []
