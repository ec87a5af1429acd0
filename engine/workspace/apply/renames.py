"""Carries one side's edits to a file over to the name that the other side has given it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import starmap

from ...guest.exclusions import is_in_rebuildable
from ...util.errors import CrenelError
from ..checkpoints.changes import FileChange, FileState, is_unread
from ..diff.merge import Contents, MergeConflict, merge
from ..git.command import GitError
from ..git.config import HostGit
from ..git.renames import find_renames
from ..undo.reversal import Conflict
from ..undo.workspace_access import WorkspaceAccess
from .held_back import obeyed_on_host
from .host_git import unignored_files
from .unapplied import CopyWork


class Renames:
    """Rewrites the changes that conflict only because the run or the user renamed the file."""

    def __init__(
        self, changes: list[FileChange], work: CopyWork, disk: WorkspaceAccess, contents: Contents
    ) -> None:
        self._work, self._disk, self._contents = work, disk, contents
        self.changes = {change.path: change for change in changes}
        """What to merge into the user's folder, by path."""
        self.followed: dict[str, str] = {}
        """The new path of each file whose edits have moved."""

    def follow(self, conflicting: Iterable[str]) -> None:
        """Looks for a rename behind each conflict. Where it finds none, the conflict stays."""
        changes = [self.changes[path] for path in conflicting if path in self.changes]
        changes = [each for each in changes if self._is_stored(each.old)]
        with suppress(GitError, OSError, CrenelError):
            self._follow_run([each for each in changes if not each.new])
            edited = (each for each in changes if each.new and each.new.is_file)
            self._follow_user([each for each in edited if not self._disk.state(each.path)])

    def take_disputed(self) -> list[Conflict]:
        """Takes out the files that one side renamed, and the other deleted or named otherwise."""
        found, by_run = dict[str, str](), dict[str, str]()
        with suppress(GitError, OSError, CrenelError):
            gone = [
                (path, old)
                for path, old, new, _ in self.changes.values()
                if old and old.size and self._is_stored(old) and _is_absent(new)
                if _is_absent(self._disk.state(path))
            ]
            by_run = self._by_run() if gone else {}
            for path, _ in gone:
                if (to := by_run.get(path)) and _is_absent(self._disk.state(to)):
                    found[path] = f"was renamed to {to} by the run, and is gone from your folder"
            by_user = self._find(self._stored(gone), self._made_by_user()) if gone else {}
            for path, to in by_user.items():
                if path in found or path not in by_run:
                    verb = f"renamed to {by_run[path]}" if path in by_run else "deleted"
                    found[path] = f"was {verb} by the run, and renamed to {to} in your folder"
        new_names: list[Conflict] = []
        for path in found:
            del self.changes[path]
            if (to := by_run.get(path)) and to not in found:
                del self.changes[to]
                new_names.append(Conflict(to, f"is the run's new name for {path}"))
        return [*starmap(Conflict, found.items()), *new_names]

    def _by_run(self) -> dict[str, str]:
        every = [*self.changes.values()]
        gone = self._stored((each.path, each.old) for each in every if _is_absent(each.new))
        made = self._stored((each.path, each.new) for each in every if _is_absent(each.old))
        return self._find(gone, made)

    def _follow_run(self, deleted: list[FileChange]) -> None:
        if not deleted:
            return
        renamed = self._by_run()
        for path, old, _, _ in deleted:
            if (to := renamed.get(path)) and not self._disk.state(to):
                with suppress(MergeConflict):
                    found = self._held(path)
                    merged = merge(old, self.changes[to].new, found, self._contents)
                    self.changes[path] = FileChange(path, found, None)
                    self.changes[to] = FileChange(to, None, merged)
                    self.followed[path] = to

    def _follow_user(self, edited: list[FileChange]) -> None:
        if not edited:
            return
        renamed = self._find(self._stored((c.path, c.old) for c in edited), self._made_by_user())
        moved = {c.path: c._replace(path=renamed[c.path]) for c in edited if c.path in renamed}
        held_back = obeyed_on_host(self._work.workspace, [*moved.values()], set())
        for path, change in moved.items():
            if change.path in held_back:
                continue
            with suppress(MergeConflict):  # A conflict stays under the run's own path.
                merge(change.old, change.new, self._held(change.path), self._contents)
                del self.changes[path]
                self.changes[change.path], self.followed[path] = change, change.path

    def _made_by_user(self) -> Iterator[tuple[str, bytes]]:
        """Yields the files of the user's that the copy has never had, less those git ignores."""
        changed = {change.path for change in self._work.all_files}
        with WorkspaceAccess(self._work.histories[-1]) as copy:
            for path in unignored_files(self._work.workspace):
                if path in changed or is_in_rebuildable(path):
                    continue
                if not copy.had(path) and _is_readable(self._disk.state(path)):
                    yield path, self._disk.read(path)

    def _find(
        self, deleted: Iterable[tuple[str, bytes]], created: Iterable[tuple[str, bytes]]
    ) -> dict[str, str]:
        program = HostGit(self._work.workspace).program
        return find_renames(program, deleted, created) if program else {}

    def _held(self, path: str) -> FileState:
        """Returns the state of a file of the user's, whose content a merge can then read."""
        if not ((found := self._disk.state(path)) and _is_readable(found)):
            raise MergeConflict
        return self._contents.hold(found.mode, self._disk.read(path))

    def _stored(self, files: Iterable[tuple[str, FileState | None]]) -> Iterator[tuple[str, bytes]]:
        return ((path, self._contents.read(each)) for path, each in files if self._is_stored(each))

    def _is_stored(self, state: FileState | None) -> bool:
        return bool(state and state.is_file and self._contents.has(state))


def _is_readable(state: FileState | None) -> bool:
    return bool(state and state.is_file and not is_unread(state))


def _is_absent(state: FileState | None) -> bool:
    """Says whether git would see no file here."""
    return not state or state.is_folder
