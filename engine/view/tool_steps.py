"""Tells which tool calls changed the workspace, and in which steps."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ..record.schema import DAMAGE
from ..workspace.checkpoints.changes import Step
from ..workspace.checkpoints.history import History


class ToolSteps:
    """Maps the span of each tool call to its steps, as of the last `fetch`."""

    def __init__(self, run_id: str) -> None:
        self._history = History(run_id)
        self._stamp: object = None
        self._by_span: dict[str, list[Step]] = {}

    def of(self, span_id: str) -> Sequence[Step]:
        return self._by_span.get(span_id, ())

    def is_behind(self) -> bool:
        return self._stamp != self._history.stamp()

    def fetch(self) -> None:
        self._stamp = self._history.stamp()
        by_span: dict[str, list[Step]] = defaultdict(list)
        with suppress(OSError, *DAMAGE):  # The changes view tells what is wrong.
            for step in self._history.steps():
                for call in step.tool_calls if step.number else ():
                    by_span[call.span_id].append(step)
        self._by_span = by_span
