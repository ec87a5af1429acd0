"""Sends a sandbox its files, and brings the command's changes back into the run's own folders."""

import math
import os
import socket
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

from ...guest.channel import Message
from ...guest.exclusions import REBUILDABLE
from ...guest.transfer.wire import CONFLICT
from ...process.spawn import StartProgress
from ...record import events
from ...util import paths
from ...util.disk_usage import size
from ...util.text import escape_controls
from ..isolated.workspace import IsolatedWorkspace
from ..messages import ReplicatedTree, SendTrees, TransferFailed
from ..transfer.client import (
    SkippedPaths,
    TransferClient,
    TransferError,
    TransferLost,
    TransferOutcome,
    Tree,
)
from .denied import DeniedPaths
from .git_objects import AllowedTrees
from .home import CACHES, RunHome

# All in seconds. A transfer is announced after this long, and again at each further pause.
_SLOW, _PROGRESS_PAUSE = 2, 10
# Changes gather for this long before they are fetched; longer if fetching would take more than
# a fifth of the time, since a file that is still being written comes whole each time.
_SHORTEST_REST, _LONGEST_REST, _REST = 0.05, 60, 4
# A folder with one of these files is a cache or a Python environment.
_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")
# More warnings of files that did not travel would say nothing new.
_WARNING_LIMIT = 50


class Replication:
    """Holds the stream to the file server of the command's own sandbox.

    Each call blocks while the stream is down. The back end closes a stream that stays down.
    """

    def __init__(
        self,
        request: SendTrees,
        workspace: IsolatedWorkspace,
        run_id: str,
        send: Callable[[Message], None],
    ) -> None:
        """Fills the sandbox's volume, or raises CrenelError."""
        self._workspace, self._send, self._home = workspace, send, RunHome(run_id).files
        self._denied = DeniedPaths(request.denials)
        self._denies = self._denied.may_cover_some_of(workspace.origin)
        self._made_there: set[str] = set()
        """The files with a denied name that have come from the sandbox."""
        self._told: set[str] = set()
        self._written: set[str] = set()
        self._lost: TransferLost | None = None
        self._due = self._rested_at = -math.inf
        self._client = _client(request, run_id)
        scratch = paths.private_dir(run_id) / "objects"
        try:
            trees = [*map(self._tree, request.trees)]
            allowed = AllowedTrees(self._denied, workspace.git, scratch, self._say)
            self._warn_of(self._client.send(allowed.of(trees), _progress(self._say)).skipped)
        except BaseException:
            self._client.close()
            raise
        finally:
            paths.remove_tree(scratch)
        self._git_trees = [
            tree.source
            for tree in trees
            if tree.source and tree.writable and tree.source not in (workspace.root, self._home)
        ]
        workspace.git.replicate()
        self.pulled_at = time.time()
        """All that the command wrote before this time is on the host."""

    @property
    def fds(self) -> list[int]:
        """Returns what becomes readable when there is news for `due`."""
        return [] if self._lost or self._due > -math.inf else [self._client.fileno()]

    def due(self) -> float:
        """Returns the monotonic time at which to `pull`, which is infinite if nothing changed."""
        if self._due == -math.inf:
            with self._unless_lost():
                if not self._lost and self._client.has_changes():
                    self._due = max(time.monotonic() + _SHORTEST_REST, self._rested_at)
        return math.inf if self._lost or self._due == -math.inf else self._due

    def pull(self) -> TransferError | None:
        """Brings back all that was written before the call, or returns why it could not."""
        began, asked_at = time.monotonic(), time.time()
        self._due = -math.inf
        try:
            with self._unless_lost():
                if not self._lost:
                    self._took(self._client.pull(), asked_at)
        except TransferError as error:
            self._warn(f"{error}. Crenel tries again")
            self._rested_at = time.monotonic() + _PROGRESS_PAUSE
            return error
        rest = min(_REST * (time.monotonic() - began), _LONGEST_REST)
        self._rested_at = time.monotonic() + rest
        return self._lost

    def push(self, changed: set[str]) -> None:
        """Sends on what the host has changed among these paths of the copy, as an undo does."""
        # A folder is compared with all below it, and what changes in one has its own notice.
        others = {os.path.normpath(path) for path in changed} - self._written
        self._written = set()
        self._warn_of(self._push([*map(Path, others)]))

    def push_home(self) -> None:
        self._warn_of(self._client.push([self._home]).skipped)

    def push_git(self) -> None:
        skipped = self._push(self._git_trees) if self._workspace.git.take_sent() else []
        others = [
            (at, reason) for at, reason in skipped if (at.name, reason) != ("index", CONFLICT)
        ]
        if others != skipped and not self.pull():
            self._workspace.git.owe_indexes_again()
        self._warn_of(others)

    def finish(self) -> None:
        """Brings back the rest once the sandbox has gone, and lets its volume go."""
        try:
            if self._lost:
                raise self._lost
            self._took(self._client.pull(final=True), time.time())
        except TransferError as error:
            since = time.strftime("%H:%M:%S", time.localtime(self.pulled_at))
            lost = f"What the command changed after {since}, or in dependency folders, is lost"
            self._send(TransferFailed(error=f"{error}. {lost}. All its earlier work is kept"))
        finally:
            self._client.close()

    def _tree(self, planned: ReplicatedTree) -> Tree:
        tree = _plain_tree(planned)
        if tree.source == self._home:
            return tree._replace(stays=CACHES)
        if tree.source != self._workspace.root:
            return tree
        if self._denies:  # An undo may put back a denied file that was not there at the start.
            tree = tree._replace(skip=self._is_denied)
        covered, left_out = self._workspace.coverage()
        return tree._replace(
            final_names=REBUILDABLE, final_marks=_MARKS, final_paths=left_out, step_paths=covered
        )

    def _is_denied(self, path: str, _found: object = None) -> bool:
        is_covered = self._denied.covers(f"{self._workspace.origin}/{path}")
        return is_covered and path not in self._made_there

    def _push(self, places: list[Path]) -> SkippedPaths:
        try:
            with self._unless_lost():
                if places and not self._lost:
                    return self._client.push(places).skipped
        except TransferError as error:
            self._warn(str(error))
        return []

    def _took(self, outcome: TransferOutcome, asked_at: float) -> None:
        self.pulled_at = asked_at
        if self._denies:
            top = f"{self._workspace.root}/"
            inside = (path[len(top) :] for path in outcome.changed if path.startswith(top))
            self._made_there.update(filter(self._is_denied, inside))
        for path in outcome.changed:
            while (path := path.rpartition("/")[0]) and path not in self._written:
                self._written.add(path)
        self._warn_of(outcome.skipped)

    @contextmanager
    def _unless_lost(self) -> Generator[None]:
        try:
            yield
        except TransferLost as error:
            self._lost = error
            self._send(TransferFailed(error=str(error)))

    def _warn_of(self, skipped: SkippedPaths) -> None:
        for path, reason in skipped:
            name = str(path).removeprefix(f"{self._workspace.root}/")
            self._warn(f"{name.replace(str(self._home), '~')} was not transferred: {reason}")

    def _warn(self, message: str) -> None:
        if message not in self._told and len(self._told) < _WARNING_LIMIT:
            self._told.add(message)
            self._send(events.TransferLimited(msg=escape_controls(message)))

    def _say(self, text: str) -> None:
        self._send(StartProgress(text=text))


class ZoneReplica:
    """Holds the stream to a zone's file server, whose volume lasts as long. Nothing comes back."""

    def __init__(self, request: SendTrees, run_id: str, send: Callable[[Message], None]) -> None:
        """Fills the zone's volume, or raises CrenelError."""

        def say(text: str) -> None:
            send(StartProgress(text=escape_controls(f"{request.zone}: {text}")))

        self._client = _client(request, run_id)
        self._homes = [Path(each.source) for each in request.trees if each.writable]
        trees = [_plain_tree(each)._replace(writable=False) for each in request.trees]
        sent = self._client.send(trees, _progress(say))
        for path, reason in sent.skipped[:_WARNING_LIMIT]:
            say(f"{path} was not transferred: {reason}")

    def push_home(self) -> None:
        self._client.push(self._homes)


def _client(request: SendTrees, run_id: str) -> TransferClient:
    staging = paths.private_dir(run_id) / f"staging-{request.zone}"
    return TransferClient(socket.socket(fileno=request.fds[0]), staging)


def _plain_tree(planned: ReplicatedTree) -> Tree:
    source = Path(planned.source) if planned.source else None
    return Tree(source, planned.name, planned.writable, placeholders=planned.mount_points)


def _progress(say: Callable[[str], None]) -> Callable[[int, int], None]:
    """Returns a function that takes a transfer's counts so far, and tells of a slow one."""
    due = time.monotonic() + _SLOW

    def tell(entries: int, sent: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _PROGRESS_PAUSE
            say(f"sending the sandbox's files: {entries:,} so far ({size(sent)})")

    return tell
