"""Sends the person's answers to the runs, each from a thread so that no run can stall the keys."""

from collections import deque
from collections.abc import Callable

from ...engine.control import client
from ...engine.control.messages import Scope
from ...engine.view.approval_selection import ApprovalSelection
from ...widgets.controls.notice import Notice

# Undo is for a slip of the finger, so a short memory is enough.
REMEMBERED = 32


class ApprovalActions:
    def __init__(self, questions: ApprovalSelection) -> None:
        self._questions = questions
        self._answered: deque[str] = deque(maxlen=REMEMBERED)

    def answer(self, allow: bool, scope: Scope) -> Callable[[], str] | Notice:
        """Returns a call that answers the question as now shown, or a notice of why it cannot."""
        if not (item := self._questions.selected):
            return Notice("No request is waiting")
        if not (answer := self._questions.answer(allow=allow, scope=scope)):
            return Notice("Not answered: it only just appeared. Press again", True)

        def send() -> str:
            done = client.answer(item.run_id, answer)
            self._answered.append(item.run_id)
            return f"{done} · u undoes"

        return send

    def undo(self) -> Callable[[], str] | Notice:
        if not self._answered:
            return Notice("No answer given here is left to undo")
        run_id = self._answered.pop()
        return lambda: client.undo(run_id)
