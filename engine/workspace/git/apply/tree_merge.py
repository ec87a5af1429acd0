"""Merges trees by the rules by which an apply merges files, so that the two agree."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...diff.merge import MergeConflict, merge_texts
from ..sync.index import GITLINK
from .run_files import RunFiles
from .scratch import ScratchRepository, TreeEntry

_FILE_MODES = ("100644", "100755")


class TreeConflict(Exception):
    """Names the paths that cannot be merged."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = sorted(paths)


class TreeMerger:
    """Makes the changes between two trees again on a third."""

    def __init__(
        self, scratch: ScratchRepository, replaced: dict[str, str], files: RunFiles, top: Path
    ) -> None:
        self._scratch, self._replaced, self._files, self._top = scratch, replaced, files, top
        self.kept: set[str] = set()
        """The paths at which the user's later version has won over their own earlier one."""
        self.renamed: set[str] = set()
        """The user's new names for files that the run edited."""

    def has_replaced_gitlink(self, old: str | None, new: str) -> bool:
        """Tells whether a submodule moved to a commit for which the user is to have another."""
        changes = self._scratch.diff(old, new).values() if self._replaced else ()
        return any(self.for_user(entry) != entry for _, entry in changes)

    def for_user(self, entry: TreeEntry) -> TreeEntry:
        mode, _, oid = (entry or "").partition(" ")
        return f"{mode} {self._replaced.get(oid, oid)}" if mode == GITLINK else entry

    def merge(self, old: str | None, new: str, onto: str | None) -> str:
        """Returns the tree of `onto` with the changes from `old` to `new`, or raises."""
        scratch, updates, conflicts = self._scratch, dict[str, TreeEntry](), list[str]()
        changed, diverged = scratch.diff(old, new), scratch.diff(old, onto)
        for path, (before, after) in changed.items():
            present = diverged[path][1] if path in diverged else before
            try:
                if (merged := self.merge_entry(path, before, after, present)) != present:
                    updates[path] = merged
            except MergeConflict:
                conflicts.append(path)
        if conflicts:
            by_run, by_user = scratch.renames(old, new), scratch.renames(old, onto)
            for path in conflicts.copy():
                (before, after), present = changed[path], diverged[path][1]
                with suppress(MergeConflict):
                    if (to := by_run.get(path)) and to not in diverged:
                        merged = self._merge_files(path, before, changed[to][1], present)
                        updates |= {path: None, to: merged}
                        conflicts.remove(path)
                    elif (to := by_user.get(path)) and to not in changed:
                        present = diverged[to][1]
                        if (merged := self._merge_files(path, before, after, present)) != present:
                            updates[to] = merged
                        self.renamed.add(to)
                        conflicts.remove(path)
        scratch.fill_index(onto, updates)
        tree = scratch.write_tree()
        # Git drops a file that is where a new folder must be, and the other way round.
        conflicts += scratch.diff(onto, tree).keys() ^ updates.keys()
        if conflicts:
            raise TreeConflict(conflicts)
        return tree

    def merge_entry(self, path: str, old: TreeEntry, new: TreeEntry, onto: TreeEntry) -> TreeEntry:
        """Returns `onto` with the change from `old` to `new`, or raises MergeConflict."""
        if (moved := self.for_user(new)) != new:  # It holds the user's commits too.
            return moved
        if onto in (old, new):
            return new
        try:
            return self._merge_files(path, old, new, onto)
        except MergeConflict:
            # The run has only committed an edit that it found, which the user has since revised.
            if not self._files.is_untouched(self._top, path):
                raise
            self.kept.add(path)
            return onto

    def _merge_files(self, path: str, old: TreeEntry, new: TreeEntry, onto: TreeEntry) -> TreeEntry:
        if not (new and onto and new.startswith(_FILE_MODES) and onto.startswith(_FILE_MODES)):
            raise MergeConflict
        (new_mode, new_oid), (onto_mode, onto_oid) = new.split(), onto.split()
        old_mode, _, old_oid = (old or "").partition(" ")
        mode = onto_mode if new_mode == old_mode else new_mode
        if onto_oid in (old_oid, new_oid) or old_oid == new_oid:
            return f"{mode} {onto_oid if old_oid == new_oid else new_oid}"
        read = self._scratch.read_blob
        texts = read(new_oid), read(onto_oid)
        if old_mode in _FILE_MODES:
            with suppress(MergeConflict):
                return f"{mode} {self._scratch.write_blob(merge_texts(read(old_oid), *texts))}"
        # Both sides may have committed an edit that was not yet committed when the run began.
        if (found := self._files.as_found(self._top, path)) is None:
            raise MergeConflict
        merged = texts[0] if found == texts[1] else merge_texts(found, *texts)
        return f"{mode} {self._scratch.write_blob(merged)}"
