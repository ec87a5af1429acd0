"""Puts all that has changed a copy in order: its runs' steps, and their undos and redos."""

from collections.abc import Iterator
from typing import NamedTuple

from ..checkpoints.changes import Changes
from ..checkpoints.history import History, Operation


class CopyEvent(NamedTuple):
    """Holds the changes of one step, undo or redo."""

    series: str
    """Names the list that it is in, which only grows: a run's steps, or its operations."""
    place: int
    changes: Changes


def events_of(histories: list[History]) -> Iterator[CopyEvent]:
    """Yields the events of a copy's runs, which are given oldest first."""
    waiting: list[tuple[History, Operation]] = []
    for history in histories:
        waiting += ((history, operation) for operation in history.operations())
        waiting.sort(key=lambda each: each[1].time)
        for place, step in enumerate(history.steps()):
            while waiting and _precedes(*waiting[0], history, place, step.time):
                yield _event_of(*waiting.pop(0))
            yield CopyEvent(history.run_id, place, history.load(step.digest))
    yield from (_event_of(*each) for each in waiting)


def _precedes(of: History, operation: Operation, history: History, place: int, time: float) -> bool:
    """Says whether an undo or redo came before a step. An earlier run can be undone at any time."""
    return operation.began <= place if of is history else operation.time < time


def _event_of(history: History, operation: Operation) -> CopyEvent:
    """Returns an undo or redo, with the changes that it is known to have made."""
    files, git, _ = history.load(operation.digest)
    if operation.ended is None:
        files, git = [], []
    elif operation.kind == "undo" and not operation.complete:
        made = {path for _, path in operation.files}
        files, git = [each for each in files if each.path in made], git if operation.git else []
    return CopyEvent(f"{history.run_id}/undo", operation.number, Changes(files, git, []))
