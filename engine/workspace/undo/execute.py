"""Carries out a plan: saves what it replaces, logs what it will do, and only then writes."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from ...guest.nofollow import change_mode
from ...util.errors import CrenelError
from ...util.text import escape_controls
from ..checkpoints import large_files
from ..checkpoints.changes import (
    ROOT,
    Changes,
    FileChange,
    FileState,
    is_unread,
    same,
    same_content,
    unread_id,
)
from ..checkpoints.history import History, Operation
from ..checkpoints.store import Store
from ..files import CREATE, open_regular, replacing
from ..git import revert
from ..git.quarantine.after_undo import check_restored
from .plan import Plan
from .workspace_access import WorkspaceAccess, parent_of


class StalePlan(CrenelError):
    """Says that something changed between the making of a plan and its turn to be carried out."""

    def __init__(self, what: str) -> None:
        self.what = escape_controls(what)
        super().__init__(f"{self.what} in the meantime, so nothing was changed. Try again")


def carry_out(plan: Plan) -> list[str]:
    """Makes the plan's changes. Returns a line, safe to show, for each that it could not make.

    It raises CrenelError, with nothing changed, if the plan is blocked, if what it would replace
    has changed since it was made, or if another undo or redo of the run is at work.
    """
    if plan.is_blocked:
        raise CrenelError(f"a conflict stops this {plan.kind}")
    if not plan.has_work:
        return []
    with plan.history.locked():
        require_current(plan)
        return save_log_and_write(plan)


def require_current(plan: Plan) -> None:
    """Raises StalePlan if another operation has run since the plan was made, or git has changed."""
    if len(log := plan.history.operations()) != plan.number:
        raise StalePlan(f"another {log[-1].kind} ran")
    revert.require_unlocked(plan.git)  # Or the files would be written without their commits.
    if plan.git and revert.conflicts(plan.git):
        raise StalePlan("the repository changed")


def save_log_and_write(plan: Plan) -> list[str]:
    """Does as `carry_out`, for a caller that holds the history's lock and has checked the plan."""
    history, store = plan.history, plan.contents.store
    with store.writing(), WorkspaceAccess(history) as disk:
        _save(plan, disk)
        writes = sorted([*plan.files.writes, *_closed_folders(plan, disk)])
        changes = Changes(writes, plan.git, [])
        digest = history.save(changes)
    store.sync()
    began = len(history.steps())
    undone = [*plan.undoes_files], [*plan.undoes_git]
    operation = Operation(plan.number, plan.kind, time.time(), digest, *undone, began)
    history.log(operation)
    return _complete(history, store, operation, changes, resumed=False)


def unfinished(history: History) -> Operation | None:
    """Returns the operation that was killed halfway. Raises CrenelError if one is at work."""
    if not _unfinished(history):
        return None
    with history.locked():
        return _unfinished(history)


def finish(history: History, store: Store) -> list[str]:
    """Completes the operation that was killed, if any, and returns what `carry_out` does."""
    with history.locked():
        if not (operation := _unfinished(history)):
            return []
        return _complete(history, store, operation, history.load(operation.digest), resumed=True)


def _unfinished(history: History) -> Operation | None:
    return next((each for each in history.operations() if each.ended is None), None)


def _save(plan: Plan, disk: WorkspaceAccess) -> None:
    """Stores all that the plan replaces or needs. Raises CrenelError if any of it has changed."""
    store, unstored = plan.contents.store, plan.contents.unstored
    for path, old, new, _ in plan.files.writes:
        # Where nothing is expected nothing is saved, and the writer looks again.
        if old and not same(disk.state(path, [old]), old):
            raise StalePlan(f"{path} changed")
        if old and is_unread(old) and not same_content(old, new):
            large_files.keep(store, old, *disk.locate(path))
        is_missing = old and old.is_file and not is_unread(old) and not store.has(old.content)
        if old and is_missing and store.add(disk.read(path)) != old.content:
            raise StalePlan(f"{path} changed")
        if new and new.is_file and new.content in unstored:
            store.add(unstored[new.content])
    for path, state in plan.files.sources.items():
        if disk.state(path, [state]):
            large_files.keep(store, state, *disk.locate(path))


def _closed_folders(plan: Plan, disk: WorkspaceAccess) -> list[FileChange]:
    """Returns an empty change for each folder that must be opened, so that it is closed again."""
    folders: set[str] = set()
    for write in plan.files.writes:
        path = write.path
        while path != ROOT and (path := parent_of(path)) not in folders:
            folders.add(path)
    folders.difference_update(write.path for write in plan.files.writes)
    states = ((path, disk.state(path)) for path in sorted(folders))
    return [FileChange(p, s, s) for p, s in states if s and s.mode & stat.S_IRWXU != stat.S_IRWXU]


def _complete(
    history: History, store: Store, operation: Operation, changes: Changes, *, resumed: bool
) -> list[str]:
    """Writes the files and git of a logged operation, logs its end, and returns its problems."""
    with WorkspaceAccess(history, writing=True) as disk:
        writer = _Writer(history, store, disk, operation.draft)
        if resumed:
            writer.remove_drafts(changes.files)
        writer.write(changes.files)
    problems = [f"{path}: {reason}" for path, reason in sorted(writer.missed.items())]
    try:
        if changes.git:
            revert.apply(changes.git, f"crenel {operation.kind} {history.run_id[:8]}")
    except (CrenelError, OSError) as error:
        problems.append(f"git: {error}")
        operation = operation._replace(git=[])
    # No git of the host's works in an isolated copy.
    quarantined = [] if history.origin else check_restored(history, store, changes.files)
    files = [(place, path) for place, path in operation.files if path not in writer.missed]
    ended = len(history.steps())
    history.log(operation._replace(files=files, ended=ended, complete=not problems))
    return [*map(escape_controls, quarantined + problems)]


class _Writer:
    """Writes each path, unless a last look shows that it is no longer as planned.

    Doing it again after a kill makes the writes that are missing.
    """

    def __init__(self, history: History, store: Store, disk: WorkspaceAccess, draft: str) -> None:
        self._history, self._store, self._disk = history, store, disk
        self._draft = draft
        self._is_root = os.geteuid() == 0
        self.missed: dict[str, str] = {}
        """The paths that it did not write, with the reason."""

    def remove_drafts(self, writes: list[FileChange]) -> None:
        """Removes the half-written file that a killed writer may have left."""
        for folder in {parent_of(write.path) for write in writes}:
            with suppress(OSError):
                os.unlink(self._draft, dir_fd=self._disk.enter(folder))

    def write(self, writes: list[FileChange]) -> None:
        """Makes the writes, which must be sorted by path, and notes in `missed` those that fail."""
        for write in reversed(writes):
            if _needs_removal(write):
                self._attempt(self._remove, write)
        for write in writes:
            if write.path not in self.missed:
                self._attempt(self._put, write)
        for write in writes:
            if write.new and is_unread(write.new) and write.path not in self.missed:
                large_files.release(self._store, write.new)

    def _attempt(self, action: Callable[[FileChange], None], write: FileChange) -> None:
        try:
            action(write)
        except OSError as error:
            self.missed[write.path] = error.strerror or str(error)
        except CrenelError as error:
            self.missed[write.path] = str(error)

    def _remove(self, write: FileChange) -> None:
        found = self._disk.state(write.path, (write.old, write.new))
        if found is None or _matches(found, write.new):
            return
        _expect(found, write.old)
        folder, name = self._disk.locate(write.path)
        (os.rmdir if found.is_folder else os.unlink)(name, dir_fd=folder)
        self._disk.modes.pop(write.path, None)

    def _put(self, write: FileChange) -> None:
        if (new := write.new) is None:
            return
        found = self._disk.state(write.path, (write.old, new))
        if not _matches(found, new):
            _expect(found, None if _needs_removal(write) else write.old)
            folder, name = self._disk.locate(write.path)
            if new.is_folder:
                os.mkdir(name, stat.S_IRWXU, dir_fd=folder)
                self._copy_owner(folder, name, ".")
            elif is_unread(found) and same_content(found, new):
                change_mode(folder, name, new.mode)
            else:
                self._replace(folder, name, new, exists=found is not None)
        if new.is_folder:
            self._disk.modes[write.path] = new.mode

    def _replace(self, folder: int, name: str, new: FileState, *, exists: bool) -> None:
        """Renames a new file into place, so that no other link to the old one is written."""
        model = name if exists else "."
        with replacing(name, folder, self._draft) as draft:
            if new.is_link:
                os.symlink(new.content, draft, dir_fd=folder)
                self._copy_owner(folder, draft, model)
            elif is_unread(new):
                large_files.fetch(self._store, new, folder, draft)
                self._copy_owner(folder, draft, model)
                change_mode(folder, draft, new.mode)
                self._history.note_copy(unread_id(os.lstat(draft, dir_fd=folder)), new.content)
            else:
                with open(open_regular(draft, CREATE, folder, 0o600), "wb") as file:
                    file.write(self._store.read(new.content))
                    file.flush()  # A later write would clear the setuid bit.
                    self._copy_owner(folder, draft, model)
                    os.fchmod(file.fileno(), stat.S_IMODE(new.mode))

    def _copy_owner(self, folder: int, name: str, model: str) -> None:
        """Gives what root makes to the owner of what it replaces, or of its folder."""
        if self._is_root and (found := os.lstat(model, dir_fd=folder)).st_uid:
            os.chown(name, found.st_uid, found.st_gid, dir_fd=folder, follow_symlinks=False)


def _needs_removal(write: FileChange) -> bool:
    old, new = write.old, write.new
    return old is not None and (new is None or old.is_folder != new.is_folder)


def _matches(found: FileState | None, wanted: FileState | None) -> bool:
    """Compares two states, less a folder's mode, which a killed writer may have left open."""
    return same_content(found, wanted) if found and found.is_folder else same(found, wanted)


def _expect(found: FileState | None, wanted: FileState | None) -> None:
    if not _matches(found, wanted):
        raise CrenelError("it changed in the meantime")
