"""Merges the changes to one real repository and to its private copy, in both directions.

Each side is compared with what it held at the last sync. A key that changed is owed to the other
side until it has been written there. If both sides owe it, the host's value wins.
"""

import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ....record.events import GitSyncNote, GitSyncWarning, Report
from ....util.text import escape_controls
from ...checkpoints.changes import GitChange
from .. import state_file
from ..command import GitError, reason
from ..directory import Busy, retry_while_busy
from . import refs
from .host_repository import HostRepository
from .private_clone import link_lfs_files
from .private_repository import Damaged, PrivateRepository, Removed
from .state import LOG_TAIL, Key, SavedRepository, in_order, inodes_of

if TYPE_CHECKING:
    from .staging import StagingRepository
    from .worktrees import WorktreeSync

# Seconds. A commit moves a ref and the index, and a sync should see both or neither.
_QUIET, _WAIT_FOR_QUIET = 0.022, 0.15
# Seconds for which the user's git may hold a lock, during a run and at its end.
_WAIT_FOR_HOST, _WAIT_AT_END = 0.2, 5
# Seconds before a sync that failed is tried again.
_RETRY = 1


class RepositorySync:
    """Syncs one repository, with all of its worktrees."""

    def __init__(
        self, saved: SavedRepository, host: HostRepository, workspace: Path, report: Report
    ) -> None:
        self.saved, self.layout, self.host = saved, saved.layout, host
        self.workspace, self._report = workspace, report
        self.private = PrivateRepository(saved, host.host_git, lambda: self.staging.stage())
        self.host.state, self.private.state = saved.host, saved.private
        self.unnamed: set[str] = set()
        """Commits to keep on the host although no ref leads to them."""
        self.failed: dict[Key, tuple[str | None, str]] = {}
        """The value of each key whose objects did not pass git's checks, and the reason."""
        self.changes: list[GitChange] = []
        self._worktrees: WorktreeSync | None = None
        self._said: set[str] = set()
        self._retry_at = 0.0
        self._busy_since: float | None = None

    def save(self) -> None:
        self.saved.host, self.saved.private = self.host.state, self.private.state
        state_file.save(self.saved.folder, self.saved)

    def take_changes(self) -> list[GitChange]:
        """Returns what has been changed on the host since the last call."""
        changes, self.changes = self.changes, []
        return changes

    def is_replaced(self) -> bool:
        """Tells whether the user has removed, moved or replaced the real git directory."""
        return inodes_of(self.layout.common) != self.saved.inodes

    def sync(self) -> None:
        """Syncs both ways if either side has changed. It reports a failure, and retries later."""
        if self.saved.is_removed or time.monotonic() < self._retry_at:
            return
        try:
            self.sync_worktrees()
            if not (changed := [side for side in (self.host, self.private) if side.has_changed()]):
                return
            deadline = time.monotonic() + _WAIT_FOR_QUIET
            while min(side.age() for side in changed) < _QUIET and time.monotonic() < deadline:
                time.sleep(_QUIET / 4)
            self.sync_worktrees()
            retry_while_busy(lambda: self._receive(is_final=False), _WAIT_FOR_HOST, _QUIET)
            self._send()
            self._busy_since = None
        except Removed as error:
            self._note_removal(error)
        except Busy as error:
            self.private.mark_changed()
            self._busy_since = self._busy_since or time.monotonic()
            if time.monotonic() > self._busy_since + _WAIT_AT_END:
                self._report_once(GitSyncNote, f"not synced for now: {error}")
        except (GitError, OSError) as error:
            self.private.mark_changed()
            self.host.mark_changed()
            self._retry_at = 0 if isinstance(error, Damaged) else time.monotonic() + _RETRY
            self._report_once(GitSyncNote, f"not synced for now: {reason(error)}")

    def sync_worktrees(self, pointers: dict[Path, Path] | None = None) -> None:
        """Syncs the list of linked worktrees. `pointers` is given once the sandbox has gone."""
        if not self._worktrees:
            tops = self.layout.common, self.saved.private_dir.path
            if not any(os.path.isdir(f"{top}/worktrees") for top in tops):
                return
            from .worktrees import WorktreeSync

            self._worktrees = WorktreeSync(self)
        if self._worktrees.sync(pointers):
            self.save()

    def finish(self) -> None:
        """Brings back all that is left, or raises."""
        self.failed.clear()
        self.private.mark_changed()
        if self.is_replaced():
            with suppress(Damaged):
                if self.saved.incoming or self.private.read().differences(self.private.state):
                    raise GitError("it was removed or replaced on the host")
            return
        try:
            if not self.saved.is_removed:
                retry_while_busy(lambda: self._receive(is_final=True), _WAIT_AT_END, _QUIET)
        except Damaged as error:
            self._note_removal(error)
        if self.saved.is_removed:
            from .receive import bring_back_lost_commits

            bring_back_lost_commits(self)
        if self.saved.private_dir.names().get("lfs"):
            self.staging.transfer_lfs()
        if self.failed:  # No later attempt would change what git's checks say.
            kept = self.staging.keep_refused({k: value for k, (value, _) in self.failed.items()})
            self.saved.incoming -= self.failed.keys()
            self.save()
            self.warn(f"what has not come back is in the repository {kept}, until you delete it")

    def warn(self, message: str) -> None:
        self._report_once(GitSyncWarning, message)

    def _compare(self) -> bool:
        """Reads the sides that have changed. Returns whether any key has."""
        saved, is_new = self.saved, False
        for side, owed in ((self.private, saved.incoming), (self.host, saved.outgoing)):
            if side.has_changed():
                state = side.read()
                changed = state.differences(side.state)
                side.state, is_new = state, is_new or bool(changed)
                owed |= changed
                if side is self.host:
                    saved.added -= {key.section for key in changed}
        host, private = self.host.state, self.private.state
        same = {key for key in saved.incoming | saved.outgoing if host.get(key) == private.get(key)}
        saved.incoming -= same
        saved.outgoing -= same
        return is_new

    def _receive(self, is_final: bool) -> None:
        """Gives the host what the sandbox has changed, as far as that passes the checks."""
        saved = self.saved
        is_new = self._compare()
        private = self.private.state
        waiting = {key for key, (value, _) in self.failed.items() if private.get(key) == value}
        self.failed = {key: self.failed[key] for key in waiting & saved.incoming}
        logs = (self.private.log(each.git_dir, "HEAD", LOG_TAIL) for each in self.layout.shown)
        logged = {oid for log in logs for oid, _ in refs.parse_log(log)}
        self.unnamed |= logged - saved.logged
        if not saved.incoming - waiting and not self.unnamed:
            return self.save() if is_new else None
        from . import receive

        verdicts = receive.judge(self, saved.incoming - waiting, is_final)
        try:
            receive.IncomingBatch(self, private, verdicts).run()
            saved.incoming &= verdicts.held | self.failed.keys()
            saved.logged = logged
        finally:
            if is_new or self.changes:
                self.save()
        return None

    def _send(self) -> None:
        """Gives the sandbox what the host has changed."""
        saved, host = self.saved, self.host.state
        self.private.pack_refs()
        if keys := saved.outgoing - self.failed.keys():
            # An operation's files belong together, those that never came back included.
            begun = {key.git_dir for key in keys if key.kind == "operation"}
            both = (*host.values, *self.private.state.values)
            keys.update(key for key in both if key.kind == "operation" and key.git_dir in begun)
            updates = in_order({key: host.get(key) for key in keys}, host, self.private.state)
            messages = self.host.reflog_messages(updates)
            if self.saved.has_copies:
                from .staging import copy_to_sandbox

                copy_to_sandbox(self.layout.common, self.saved.private_dir)
            if any(key.kind == "ref" for key in keys):
                link_lfs_files(self.layout.common, self.saved.private_dir, self.saved.alternates)
            self.private.apply(updates, host, messages)
            saved.outgoing -= keys
            saved.incoming -= keys
            saved.logged.update(host.get(key) or "" for key in keys if key.kind == "ref")
            self.save()

    def _note_removal(self, error: Damaged) -> None:
        self.saved.is_removed = True
        self.save()
        self.warn(
            f"the sandbox's git directory is no longer synced, since {error}. Yours is unharmed"
        )

    @cached_property
    def staging(self) -> "StagingRepository":
        from .staging import StagingRepository

        return StagingRepository(self.saved, self.host.git())

    def _report_once(self, event: type[GitSyncNote], message: str) -> None:
        if message not in self._said and len(self._said) < 100:
            self._said.add(message)
            common = self._common_shown()
            name = str(common).removeprefix(f"{self.workspace}/")
            text = f"git: {message}" if name == ".git" else f"git ({name}): {message}"
            self._report(event(msg=escape_controls(text), git_dir=str(common)))

    def _common_shown(self) -> Path:
        """Returns the git directory by which messages name the repository."""
        return self.layout.common
