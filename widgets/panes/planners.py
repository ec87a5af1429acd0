"""Makes the proposals that the confirmation shows.

Each function runs in a thread, and imports its planner there, since that takes 50 ms.
"""

from typing import TYPE_CHECKING

from ...engine.record.runs import Run

if TYPE_CHECKING:
    from .confirmation import Proposal


def undo(run_id: str, step: int | None, after: int | None, paths: tuple[str, ...]) -> "Proposal":
    from ...engine.workspace.diff.timeline import Selection
    from .undo_proposal import propose_undo

    return propose_undo(run_id, Selection(step, after, paths))


def redo(run_id: str) -> "Proposal":
    from .undo_proposal import propose_undo

    return propose_undo(run_id, None)


def apply(run: Run) -> "Proposal":
    from .apply_proposal import propose_apply

    return propose_apply(run)
