"""Gives each change of a checkpoint its author, from the evidence and the sandboxes' activity."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ...guest.counters import IDLE
from ..checkpoints.changed_paths import ChangedPaths
from ..checkpoints.changes import FileChange, FileState
from ..checkpoints.history import History
from ..checkpoints.snapshot import Difference
from ..checkpoints.store import Store
from . import rules
from .evidence import EvidenceFinder
from .sandbox_activity import SandboxActivity


class Attributor:
    """Answers all that the checkpointer asks about who changed a file."""

    def __init__(
        self,
        history: History,
        pending: ChangedPaths,
        store: Store,
        sandboxes: SandboxActivity,
        unreachable: Iterable[str],
    ) -> None:
        """Takes as `unreachable` the paths that the sandbox cannot write, as mounts cover them."""
        self.file_system = rules.FileSystem.of(Path(pending.root))
        self.undone: set[tuple[str, FileState | None]] = set()
        """The paths and states that an undo or redo has lately written."""
        self._history, self._pending, self._store = history, pending, store
        self._sandboxes, self._own = sandboxes, rules.Activity(None)
        self._unreachable = tuple(f"{path}/" for path in unreachable)

    def read_activity(self) -> None:
        """Asks when the run's sandbox has worked. Call it at the start of each checkpoint."""
        self._own = self._sandboxes.own(self._pending.since - rules.STEADY)

    def changed_without_writes(self, paths: set[str]) -> set[str]:
        """Asks anew, and returns the paths that changed while the sandbox wrote to no file."""
        self._own, windows = self._sandboxes.own(self._pending.since), self._pending.windows
        spans = {at: (windows[at][0][0], windows[at][1][1]) for at in paths & windows.keys()}
        return {at for at, span in spans.items() if self._own.level(span) < self.file_system.write}

    def may_have_changed(self, path: str) -> bool:
        """Returns whether the sandbox can reach a changed path, and ran while it changed."""
        windows = self._pending.windows[path] if self._is_reachable(path) else ()
        return any(self._own.level(window) > IDLE for window in windows)

    def attribute(
        self, differences: list[Difference], expected: bool, in_tool_call: bool
    ) -> list[FileChange]:
        """Returns the differences that are true changes, each with its author."""
        real = [it for it in differences if not (it.old and it.new and it.old[:3] == it.new[:3])]
        finder = EvidenceFinder(real, self._pending, self._store, self.file_system)
        others = cache(lambda: self._sandboxes.others(self._pending.since))
        seen = [*map(finder.of, real)]
        authors = rules.attribute(
            seen, self._own, others, self.file_system, expected=expected, in_tool_call=in_tool_call
        )
        if real:
            self.undone = self._history.recent_undo_writes()
        files: list[FileChange] = []
        for each, by in zip(real, authors, strict=True):
            change = each.change()
            if (each.path, change.new) in self.undone or not self._is_reachable(each.path):
                by = "outside"
            elif by != "outside" and not each.old:
                change = finder.with_past(each).change()
            if change.old != change.new:
                files.append(change._replace(by=by))
        return files

    def _is_reachable(self, path: str) -> bool:
        return not f"{path}/".startswith(self._unreachable)
