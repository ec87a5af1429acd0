"""The three-way merge between one real repository and its private copy.

Each side is compared with what it held at the last sync. A key that changed is owed to the other
side until it has been written there. If both sides owe it, the host's value wins.
"""

import os
import pickle
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ....record.events import GitSyncNote, GitSyncWarning
from ....util import paths
from ....util.text import escape_controls
from ...checkpoints.changes import GitChange
from ...report import Report
from ..command import GitError, reason
from ..config import HostGit
from ..directory import Busy
from . import lfs, refs
from .host_repository import HostRepository
from .pair import LOG_TAIL, Memory, Pair, inodes_of
from .private_repository import Damaged, PrivateRepository, Removed
from .state import GitState, Key, in_order

if TYPE_CHECKING:
    from .incoming_checks import Verdicts
    from .staging import StagingRepository
    from .worktrees import Worktrees

# Seconds. A commit moves a ref and the index, and a sync should see both or neither.
_QUIET, _WAIT_FOR_QUIET = 0.022, 0.15
# Seconds for which the user's git may hold a lock, during a run and at its end.
_WAIT_FOR_HOST, _WAIT_AT_END = 0.2, 5
# Seconds before a sync that failed is tried again.
_RETRY = 1


class RepositorySync:
    def __init__(
        self,
        pair: Pair,
        memory: Memory | None,
        workspace: Path,
        git: HostGit,
        report: Report,
        host: HostRepository | None = None,
    ) -> None:
        """With no `memory`, it is read from the pair's folder. `host` may have read its state."""
        self.pair, self._workspace, self._report = pair, workspace, report
        self.memory: Memory = memory or pickle.loads((pair.folder / "memory").read_bytes())
        self.host = host or HostRepository(pair.layout, git, pair.folder, workspace)
        self.private = PrivateRepository(
            pair.layout,
            git,
            pair.folder,
            pair.place,
            pair.borrowed,
            lambda: self._staging().stage(),
        )
        self.host.state, self.private.state = self.memory.host, self.memory.private
        pair.layout.checkouts[:] = self.memory.checkouts or pair.layout.checkouts
        self.memory.checkouts = pair.layout.checkouts
        self._unnamed: set[str] = set()
        """Commits to keep on the host although no ref leads to them."""
        self._objects: StagingRepository | None = None
        self._failed: dict[Key, tuple[str | None, str]] = {}
        self._changes: list[GitChange] = []
        self._worktrees: Worktrees | None = None
        self._said: set[str] = set()
        self._retry_at = 0.0
        self._busy_since: float | None = None

    def save(self) -> None:
        self.memory.host, self.memory.private = self.host.state, self.private.state
        paths.write_private(self.pair.folder / "memory", pickle.dumps(self.memory))

    def take_changes(self) -> list[GitChange]:
        """Returns what has been changed on the host since the last call."""
        changes = self._changes.copy()
        self._changes.clear()
        return changes

    def is_replaced(self) -> bool:
        """Tells whether the user has removed, moved or replaced the real git directory."""
        return inodes_of(self.pair.layout.common) != self.pair.inodes

    def sync(self) -> None:
        if self.memory.is_removed or time.monotonic() < self._retry_at:
            return
        try:
            self.sync_worktrees()
            if not (changed := [side for side in (self.host, self.private) if side.has_changed()]):
                return
            deadline = time.monotonic() + _WAIT_FOR_QUIET
            while min(side.age() for side in changed) < _QUIET and time.monotonic() < deadline:
                time.sleep(_QUIET / 4)
            self.sync_worktrees()
            self._patiently(_WAIT_FOR_HOST, is_final=False)
            self._send()
            self._busy_since = None
        except Removed as error:
            self._note_removal(error)
        except Busy as error:
            self.private.forget()
            self._busy_since = self._busy_since or time.monotonic()
            if time.monotonic() > self._busy_since + _WAIT_AT_END:
                self._report_once(GitSyncNote, f"not synced for now: {error}")
        except (GitError, OSError) as error:
            self.private.forget()
            self.host.forget()
            self._retry_at = 0 if isinstance(error, Damaged) else time.monotonic() + _RETRY
            self._report_once(GitSyncNote, f"not synced for now: {reason(error)}")

    def sync_worktrees(self, pointers: dict[Path, Path] | None = None) -> None:
        """`pointers` is given once the sandbox has gone."""
        if not self._worktrees:
            tops = self.pair.layout.common, self.pair.place.path
            if not any(os.path.isdir(f"{top}/worktrees") for top in tops):
                return
            from .worktrees import Worktrees

            sides, folders = (self.host, self.private), (self._workspace, self.pair.folder)
            self._worktrees = Worktrees(*sides, self.memory, *folders, self._unnamed, self._changes)
        if self._worktrees.sync(pointers):
            self.save()

    def finish(self) -> None:
        """Brings back all that is left, or raises."""
        self._failed.clear()
        self.private.forget()
        if self.is_replaced():
            with suppress(Damaged):
                if self.memory.incoming or self.private.read().differences(self.private.state):
                    raise GitError("it was removed or replaced on the host")
            return
        try:
            if not self.memory.is_removed:
                self._patiently(_WAIT_AT_END, is_final=True)
        except Damaged as error:
            self._note_removal(error)
        if self.memory.is_removed:
            self._salvage()
        if self.pair.place.names().get("lfs"):
            self._staging().transfer_lfs()
        if self._failed:
            self._set_aside()

    def warn(self, message: str) -> None:
        self._report_once(GitSyncWarning, message)

    def _patiently(self, seconds: float, is_final: bool) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self._receive(is_final)
            except Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_QUIET)

    def _compare(self) -> bool:
        """Reads the sides that have changed. Returns whether any key has."""
        memory, is_new = self.memory, False
        for side, owed in ((self.private, memory.incoming), (self.host, memory.outgoing)):
            if side.has_changed():
                state = side.read()
                changed = state.differences(side.state)
                side.state, is_new = state, is_new or bool(changed)
                owed |= changed
                if side is self.host:
                    memory.added -= {_group(key) for key in changed}
        host, private = self.host.state, self.private.state
        same = {
            key for key in memory.incoming | memory.outgoing if host.get(key) == private.get(key)
        }
        memory.incoming -= same
        memory.outgoing -= same
        return is_new

    def _receive(self, is_final: bool) -> None:
        memory = self.memory
        is_new = self._compare()
        private = self.private.state
        waiting = {key for key, (value, _) in self._failed.items() if private.get(key) == value}
        self._failed = {key: self._failed[key] for key in waiting & memory.incoming}
        logs = (self.private.log(each.git_dir, "HEAD", LOG_TAIL) for each in self.pair.layout.shown)
        logged = {oid for log in logs for oid, _ in refs.parse_log(log)}
        self._unnamed |= logged - memory.logged
        if not memory.incoming - waiting and not self._unnamed:
            return self.save() if is_new else None
        from .incoming_checks import IncomingChecks

        shown = {checkout.git_dir for checkout in self.pair.layout.shown}
        shown -= self.private.missing - memory.own_worktrees
        in_use = {name for git_dir, name in self.host.branches_in_use() if git_dir not in shown}
        has_settings = any(key[1] == "config" for key in memory.incoming)
        settled = self.host.addressed() - memory.added if has_settings else set[str]()
        layout, host = self.pair.layout, self.host.state
        checks = IncomingChecks(layout, host, private, memory.outgoing, in_use, settled, is_final)
        verdicts = checks.judge(memory.incoming - waiting)
        try:
            self._deliver(private, verdicts)
            memory.incoming &= verdicts.held | self._failed.keys()
            memory.logged = logged
        finally:
            if is_new or self._changes:
                self.save()
        return None

    def _deliver(self, private: GitState, verdicts: "Verdicts") -> None:
        from .receive import IncomingBatch, reflog_messages

        memory = self.memory
        messages = reflog_messages(self.private, [*verdicts.accepted])
        delivery = IncomingBatch(
            self.host, private, self._staging(), verdicts, memory.rescues, self.warn
        )
        try:
            delivery.run(messages, self._unnamed)
        finally:
            self._changes += delivery.changes
            memory.incoming -= set(delivery.written) - verdicts.held
            memory.outgoing.update(key for key in delivery.written if key not in verdicts.accepted)
            memory.added.update(_group(key) for key in delivery.written if key[1] == "config")
        self._unnamed.clear()
        memory.outgoing |= verdicts.overruled.keys()
        for warning in verdicts.warnings:
            self.warn(warning)
        for key in sorted(delivery.dangling)[:3]:
            self.warn(f"{key[2]} stays in the sandbox: it names no object of the right type")
        for key, why in delivery.failed.items():
            self._failed[key] = private.get(key), why
            self._report_once(GitSyncWarning, f"{refs.short(key[2])} has not come back: {why}")

    def _send(self) -> None:
        """Gives the sandbox what the host has changed."""
        memory, host = self.memory, self.host.state
        self.private.pack_refs()
        if keys := memory.outgoing - self._failed.keys():
            from .receive import reflog_messages

            # An operation's files belong together, those that never came back included.
            begun = {key[0] for key in keys if key[1] == "operation"}
            both = (*host.values, *self.private.state.values)
            keys.update(key for key in both if key[1] == "operation" and key[0] in begun)
            updates = in_order({key: host.get(key) for key in keys}, host, self.private.state)
            messages = reflog_messages(self.host, [*updates])
            if self.pair.has_copies:
                from .staging import copy_to_sandbox

                copy_to_sandbox(self.pair.layout.common, self.pair.place)
            if any(key[1] == "ref" for key in keys):
                lfs.link_files(self.pair.layout.common, self.pair.place, self.pair.borrowed)
            self.private.apply(updates, host, messages)
            memory.outgoing -= keys
            memory.incoming -= keys
            memory.logged.update(host.get(key) or "" for key in keys if key[1] == "ref")
            self.save()

    def _note_removal(self, error: Damaged) -> None:
        self.memory.is_removed = True
        self.save()
        self.warn(
            f"the sandbox's git directory is no longer synced, since {error}. Yours is unharmed"
        )

    def _salvage(self) -> None:
        """Gives new names on the host to the commits in a directory that is no longer synced."""
        from .lost_found import unsynced_work

        self.host.state = self.host.read()
        state, verdicts = unsynced_work(self.pair, self.memory, self.host, self._staging())
        if state.values:
            self._deliver(state, verdicts)

    def _set_aside(self) -> None:
        """Keeps what did not pass git's checks, which no later attempt would change."""
        from .lost_found import refs_for

        aside = self._staging().set_aside(refs_for({k: v for k, (v, _) in self._failed.items()}))
        self.memory.incoming -= self._failed.keys()
        self.save()
        self.warn(f"what has not come back is in the repository {aside}, until you delete it")

    def _staging(self) -> "StagingRepository":
        from .staging import StagingRepository

        pair = self.pair
        self._objects = self._objects or StagingRepository(
            pair.layout, self.host.git(), pair.place, pair.folder / "staging"
        )
        return self._objects

    def _report_once(self, event: type[GitSyncNote], message: str) -> None:
        if message not in self._said and len(self._said) < 100:
            self._said.add(message)
            common = self.pair.layout.common
            name = str(common).removeprefix(f"{self._workspace}/")
            text = f"git: {message}" if name == ".git" else f"git ({name}): {message}"
            self._report(event(msg=escape_controls(text), git_dir=str(common)))


def _group(key: Key) -> str:
    return key[2].partition(":")[2].rpartition(".")[0] if key[1] == "config" else ""
