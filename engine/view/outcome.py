"""Tells what has become of an ended run's work."""

from contextlib import suppress
from typing import Literal

from ..control.activity import ActivityRecord
from ..record.runs import Run
from ..record.schema import DAMAGE
from ..util.errors import CrenelError
from ..workspace.checkpoints.history import History

type WorkOutcome = Literal["review", "applied", "undone"]


def outcome_of(run: Run, known: ActivityRecord) -> WorkOutcome | None:
    """Returns None if it has no work, if that is a later run's now, or if it cannot be read."""
    history = History(run.id)
    with suppress(CrenelError, OSError, *DAMAGE):
        if copy_id := run.metadata.get("copy_id"):
            return _in_copy(history, copy_id)
        if known["files"] and _is_undone(history):
            return "undone"
        return "review" if known["files"] and not known["is_reviewed"] else None
    return None


def _in_copy(history: History, copy_id: str) -> WorkOutcome | None:
    from ..workspace.apply.log import ApplyLog
    from ..workspace.isolated.copies import WorkspaceCopy

    copy, run_id = WorkspaceCopy.with_id(copy_id), history.run_id
    if copy.exists() and copy.info().runs[-1:] != [run_id]:
        return None
    is_pending = copy.exists() and copy.has_unapplied_work()
    applies = ApplyLog(run_id).applies()
    if not applies:
        return "review" if is_pending else "undone" if _is_undone(history) else None
    last = applies[-1]
    took_all = last.source.is_whole and all(s.time < last.operation.time for s in history.steps())
    if took_all and all(each.is_undone for each in applies):
        return "undone"
    return "review" if is_pending else "applied"


def _is_undone(history: History) -> bool:
    if not history.operations():
        return False
    from ..workspace.checkpoints.store import Store
    from ..workspace.diff.review import Review

    files = Review(history, Store()).files()
    return bool(files) and all(file.undone == "yes" for file in files)
