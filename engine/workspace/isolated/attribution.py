"""Tells who changed a file of a copy, where only the sandbox and an undo can write."""

from ..attribution.attributor import Attributor
from ..checkpoints.changes import FileChange
from ..checkpoints.snapshot import Difference


class CopyAttributor(Attributor):
    """Gives every change to the command, but for those of an undo."""

    def changed_without_writes(self, paths: set[str]) -> set[str]:
        return set()

    def may_have_changed(self, path: str) -> bool:
        return True

    def attribute(
        self, differences: list[Difference], expected: bool, in_tool_call: bool
    ) -> list[FileChange]:
        changes = [change for each in differences if (change := each.change()).old != change.new]
        if changes:
            self.undone = self._history.recent_undo_writes()
        return [
            each._replace(by="outside") if (each.path, each.new) in self.undone else each
            for each in changes
        ]
