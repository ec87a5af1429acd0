"""Plans an undo or a redo for the dashboard to confirm. Planning reads the disk."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..util.errors import CrenelError
from ..util.text import first_few
from ..workspace.checkpoints.history import History
from ..workspace.diff.timeline import Selection
from ..workspace.undo import describe, execute
from ..workspace.undo.plan import Plan, plan_redo, plan_undo
from .step_reader import open_store

# More paths than anyone reads before answering.
LISTED = 200


class Proposal(NamedTuple):
    summary: str
    """Such as "2 restored, 1 removed"."""
    changes: list[tuple[str, str]]
    """As `describe.changes` gives them."""
    notes: list[str]
    conflicts: list[str]
    command: str
    """The same at a shell, with an option that gets past a conflict."""
    carry_out: Callable[[], str] | None
    """Returns what it did, or raises CrenelError. None if there is a conflict or nothing to do."""


def undo(run_id: str, step: int | None, after: int | None, path: str | None) -> Proposal:
    history = History(run_id)
    selection = Selection(step, after, () if path is None else (path,))
    steps = [f"--step={step}"] if step else [f"--to={after}"] if after else []
    paths = [] if path is None else ["--", str(history.workspace / path)]
    return _proposal(plan_undo(history, open_store(), selection), [*steps, *paths])


def redo(run_id: str) -> Proposal:
    return _proposal(plan_redo(History(run_id), open_store()), [])


def _proposal(plan: Plan, arguments: list[str]) -> Proposal:
    words = ["crenel", plan.kind, plan.history.run_id[:8], "--on-conflict=skip", *arguments]
    if plan.is_blocked:
        return Proposal("", [], [], describe.conflicts(plan, LISTED), shlex.join(words), None)
    # An empty redo is carried out too, so that the next one reaches the undo before.
    act = None if plan.is_empty and plan.kind == "undo" else partial(_carry_out, plan)
    changes = describe.changes(plan, LISTED)
    return Proposal(describe.tally(plan), changes, describe.notes(plan), [], "", act)


def _carry_out(plan: Plan) -> str:
    if problems := execute.carry_out(plan):
        raise CrenelError(f"The {plan.kind} is done, except for {first_few(problems, 3)}")
    done = describe.tally(plan)
    return f"Undone: {done} · X redoes" if plan.kind == "undo" else f"Redone: {done}"
