"""Tells who changed a file of a copy, where only the sandbox and an undo can write."""

from ...guest.counters import IDLE
from ..attribution.attributor import Attributor
from ..checkpoints.changes import Author, FileChange
from ..checkpoints.snapshot import Difference


class CopyAttributor(Attributor):
    """Gives every change to the command, but for those of an undo and of `crenel exec`."""

    def changed_without_writes(self, paths: set[str]) -> set[str]:
        self._users = None
        shared = {*filter(self.came_through_exec, paths)}
        return super().changed_without_writes(shared) if shared else shared

    def came_through_exec(self, path: str) -> bool:
        return self._users_level(path) > IDLE

    def may_have_changed(self, path: str) -> bool:
        return True

    def attribute(
        self, differences: list[Difference], expected: bool, labels: str | None
    ) -> list[FileChange]:
        changes = [change for each in differences if (change := each.change()).old != change.new]
        if changes:
            self.undone = self._history.recent_undo_writes()
        shared = [each for each in differences if self.came_through_exec(each.path)]
        inferred = super().attribute(shared, expected, labels) if shared else []
        self.moved_on = set()  # A copy's files need no age, so all of them are taken in.
        authors: dict[str, Author] = {each.path: each.by for each in inferred}
        return [
            each._replace(by="outside")
            if (each.path, each.new) in self.undone
            else each._replace(by=authors.get(each.path, "command"))
            for each in changes
        ]
