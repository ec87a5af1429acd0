"""Reads the files that a run has changed, by their paths in each work tree."""

from collections.abc import Iterable
from pathlib import Path

from ....guest.exclusions import is_in_rebuildable
from ...checkpoints.changes import FileChange, FileState, is_unread
from ...checkpoints.store import Store
from ...diff.merge import Contents
from ..directory import Directory
from ..isolated.mirror import SavedMirrors


class RunFiles:
    """Sorts the changes to files and links by the innermost work tree that holds each."""

    def __init__(self, saved: SavedMirrors, changes: Iterable[FileChange], store: Store) -> None:
        self._saved, self._contents = saved, Contents(store)
        tops = (top for each in saved.mirrors for _, top, _ in each.original.shown if top)
        self._changes: dict[Path, dict[str, FileChange]] = {top: {} for top in tops}
        self._touched: set[str] = set()
        self.outside: set[str] = set()
        """The paths that lie in no work tree."""
        # Text is quicker than paths.
        by_name = {str(top).rstrip("/"): found for top, found in self._changes.items()}
        for change in (each.without_folders() for each in changes if not each.is_of_folder):
            above = [path := f"{saved.workspace}/{change.path}"]
            while above[-1]:
                above.append(above[-1].rpartition("/")[0])
            self._touched.update(above)
            if (top := next((up for up in above[1:] if up in by_name), None)) is not None:
                by_name[top][path[len(top) + 1 :]] = change
            else:
                self.outside.add(change.path)

    def under(self, top: Path) -> dict[str, FileChange]:
        return self._changes[top]

    def is_untouched(self, top: Path, path: str) -> bool:
        """Tells whether checkpoints show that the run changed no file at or under a path."""
        return str(top / path) not in self._touched and not is_in_rebuildable(path)

    def as_found(self, top: Path, path: str) -> bytes | None:
        """Returns what a file held before the run changed it, if that is known."""
        old = change.old if (change := self._changes[top].get(path)) else None
        return self._contents.read(old) if old and old.is_file and self._contents.has(old) else None

    def read(self, state: FileState) -> bytes | None:
        """Returns a file's content or a link's target, or None if only the copy has it."""
        is_stored = state.is_link or (not is_unread(state) and self._contents.has(state))
        return self._contents.read(state) if is_stored else None

    def copy_of(self, top: Path) -> Directory:
        """Returns a work tree as the copy has it now."""
        return Directory(self._saved.files, "/".join(top.relative_to(self._saved.workspace).parts))
