"""Makes the writes of an undo or redo. Doing it again after a kill makes those that are missing."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from ...util.errors import CrenelError
from ..checkpoints import large_files
from ..checkpoints.changes import FileChange, FileState, is_unread, same, same_content, unread_id
from ..checkpoints.history import History
from ..checkpoints.store import Store
from ..nofollow import change_mode, closing_fd
from .workspace_access import WorkspaceAccess, parent_of


class UndoWriter:
    """Writes each path, unless a last look shows that it is no longer as planned."""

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
        draft, model = self._draft, name if exists else "."
        try:
            if new.is_link:
                os.symlink(new.content, draft, dir_fd=folder)
                self._copy_owner(folder, draft, model)
            elif is_unread(new):
                large_files.fetch(self._store, new, folder, draft)
                self._copy_owner(folder, draft, model)
                change_mode(folder, draft, new.mode)
                self._history.note_copy(unread_id(os.lstat(draft, dir_fd=folder)), new.content)
            else:
                data = self._store.read(new.content)
                fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                with closing_fd(fd):
                    while data:
                        data = data[os.write(fd, data) :]
                    self._copy_owner(folder, draft, model)
                    os.fchmod(fd, stat.S_IMODE(new.mode))
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise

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
