"""Works out the writes that take some file changes back from the workspace as it is now."""

import os
import stat
from collections import defaultdict
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

from ..checkpoints import large_files
from ..checkpoints.changes import (
    ROOT,
    FileChange,
    FileState,
    is_unread,
    same,
    same_content,
    unread_stat,
)
from ..diff.merge import Contents, MergeConflict, revert
from ..diff.timeline import Timeline
from .workspace_access import WorkspaceAccess, child_of, parent_of

_SET_ID = stat.S_ISUID | stat.S_ISGID
# For a folder that must be made again, and whose own mode is in no checkpoint.
_PLAIN_FOLDER = FileState(stat.S_IFDIR | 0o755)


class Conflict(NamedTuple):
    path: str
    reason: str
    """Completes a sentence that starts with the path, as in "was deleted later"."""


class Reversal:
    """Plans the writes for each path's changes, as `by_path` gives them. It changes nothing."""

    def __init__(
        self,
        chains: dict[str, list[FileChange]],
        timeline: Timeline,
        disk: WorkspaceAccess,
        contents: Contents,
        *,
        overwrite: bool,
        offered: Container[str] = (),
    ) -> None:
        """`offered` has the ids of unread contents that the caller will put in the store."""
        self._offered = offered
        self._chains, self._timeline, self._disk, self._contents = chains, timeline, disk, contents
        self._listings: dict[str, set[str]] = {}
        self._found: dict[str, FileState | None] = {}
        self._targets: dict[str, FileState | None] = {}
        self.conflicts: list[Conflict] = []
        self.overwritten: list[str] = []
        self.lost: list[str] = []
        """The files whose earlier content is nowhere to be had."""
        self.staying: list[str] = []
        """What would go, but holds something that must not."""
        self.without_set_id: list[str] = []
        self.sources: dict[str, FileState] = {}
        """The unread files in the workspace whose content is needed at another path."""
        for path in sorted(chains):
            try:
                self._plan_target(path, overwrite)
            except MergeConflict as conflict:
                self.conflicts.append(Conflict(path, str(conflict)))
            except OSError as error:
                self.conflicts.append(Conflict(path, f"cannot be read: {error.strerror}"))
        self._keep_moved_files()
        for path in sorted(self._targets):
            self._plan_parents(path)
        for path in sorted(self._targets, reverse=True):
            self._keep_full_folder(path)
        self.conflicts.sort()
        kept = {*self.lost, *(conflict.path for conflict in self.conflicts)}
        self.overwritten = [path for path in self.overwritten if path not in kept]
        self.writes = [FileChange(p, self._at(p), s) for p, s in sorted(self._targets.items())]

    def _at(self, path: str) -> FileState | None:
        """Returns what is at a path, in this very case, even on a disk that ignores case."""
        if path not in self._found:
            known = [s for change in self._chains.get(path, ()) for s in (change.old, change.new)]
            listed = path == ROOT or path.rpartition("/")[2] in self._names(parent_of(path))
            self._found[path] = self._disk.state(path, known) if listed else None
        return self._found[path]

    def _names(self, folder: str) -> set[str]:
        unseen = [folder]
        while unseen[-1] not in self._listings and unseen[-1] != ROOT:
            unseen.append(parent_of(unseen[-1]))
        for each in reversed(unseen):
            if each not in self._listings:
                state = self._at(each)
                is_folder = state and state.is_folder
                self._listings[each] = set(self._disk.names(each)) if is_folder else set()
        return self._listings[folder]

    def _plan_target(self, path: str, overwrite: bool) -> None:
        """Works out the state that a path goes back to. Raises MergeConflict if there is none."""
        if not (chain := self._chains[path]):
            return
        found = self._at(path)
        if found and not (found.is_file or found.is_link or found.is_folder):
            raise MergeConflict("is now a socket, FIFO or device")
        is_edited = len(chain) > 1 or not same_content(found, chain[0].new)
        if is_edited and found and found.is_file and not is_unread(found):
            found = self._found[path] = self._contents.hold(found.mode, self._disk.read(path))
        try:
            target = revert(chain, found, self._contents)
        except MergeConflict:
            if not overwrite:
                raise
            target = chain[0].old
            self.overwritten.append(path)
        if target and target.is_file:
            if not (same_content(target, found) or self._is_available(target)):
                self.lost.append(path)
                return
            if target.mode & _SET_ID and not same(target, found) and not self._was_users(target):
                target = target._replace(mode=target.mode & ~_SET_ID)
                self.without_set_id.append(path)
        if not same(found, target):
            self._targets[path] = target

    def _is_available(self, state: FileState) -> bool:
        """Returns whether a content can be had: from the store, or from a file that was moved."""
        if not is_unread(state):
            return self._contents.has(state)
        if state.content in self._offered or large_files.is_kept(self._contents.store, state):
            return True
        for path in self._unread_places.get(state.content, ()):
            if same_content(self._disk.state(path, [state]), state):
                self.sources[path] = state
                return True
        return False

    def _was_users(self, state: FileState) -> bool:
        """Returns whether this file, with this mode, was in the user's folder before the run."""
        return state in self._before_run and os.fstat(self._disk.enter(ROOT)).st_uid == os.geteuid()

    def _keep_moved_files(self) -> None:
        """Keeps an unread file that was moved and then changed, since it is all that is left."""
        olds = (self._chains[path][0].old for path in self.lost)
        inodes = {unread_stat(old)[0] for old in olds if old and is_unread(old)}
        for path in [*self._targets] if inodes else ():
            if (found := self._at(path)) and is_unread(found) and unread_stat(found)[0] in inodes:
                del self._targets[path]
                self.staying.append(path)

    def _plan_parents(self, path: str) -> None:
        """Plans the folders that a path needs, or drops the path if it cannot be written."""
        folder, missing = parent_of(path), list[str]()
        while self._targets.get(path) and self._targets.get(folder, self._at(folder)) is None:
            missing.append(folder)
            folder = parent_of(folder)
        state = self._targets.get(folder) or self._at(folder)
        if self._targets.get(path) and not (state and state.is_folder):
            self._drop(path, f"needs {folder} to be a folder")
        elif folder not in self._targets and not self._disk.may_write_in(folder):
            self._drop(path, "is in a folder that you may not write to")
        else:
            for each in missing:
                if (found := self._at(each)) and found.is_folder:
                    del self._targets[each]
                    self.staying.append(each)
                else:
                    self._targets[each] = self._folders.get(each, _PLAIN_FOLDER)

    def _keep_full_folder(self, path: str) -> None:
        """Keeps a folder that would still hold something, since that has not been saved."""
        found, target = self._at(path), self._targets[path]
        if not (found and found.is_folder) or (target and target.is_folder):
            return
        if any(child_of(path, name) not in self._targets for name in self._names(path)):
            if target:
                self._drop(path, "is now a folder with other files in it")
            else:
                del self._targets[path]
                self.staying.append(path)

    def _drop(self, path: str, reason: str) -> None:
        del self._targets[path]
        self.conflicts.append(Conflict(path, reason))

    @cached_property
    def _all_changes(self) -> list[FileChange]:
        timeline = self._timeline
        return [c for place in range(len(timeline.steps)) for c in timeline.changes(place).files]

    @cached_property
    def _before_run(self) -> set[FileState | None]:
        return {*{change.path: change.old for change in reversed(self._all_changes)}.values()}

    @cached_property
    def _folders(self) -> dict[str, FileState]:
        """Returns each folder's state when it was first removed. A later one is another folder."""
        gone = (c for c in reversed(self._all_changes) if not same_content(c.old, c.new))
        return {c.path: c.old for c in gone if c.old and c.old.is_folder}

    @cached_property
    def _unread_places(self) -> dict[str, set[str]]:
        places: dict[str, set[str]] = defaultdict(set)
        for change in (*self._all_changes, *(c for chain in self._chains.values() for c in chain)):
            if change.new and is_unread(change.new):
                places[change.new.content].add(change.path)
        return places
