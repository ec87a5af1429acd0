"""Runs the process beside a supervisor that syncs git and takes checkpoints during a run.

No flood of changes holds up the supervisor, no flood of traffic holds up a checkpoint, and the
monitor finishes its work even if the supervisor is killed. `monitor_process` starts it.
"""

import gc
import io
import math
import os
import select
import socket
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ..agents.recognition import recognise
from ..config.settings import WorkspaceSettings
from ..guest.channel import READ_SIZE, MessageChannel
from ..guest.nofollow import OPEN_PATH
from ..process.spawn import StartProgress, unexpected
from ..record import events
from ..util import paths
from ..util.errors import CrenelError
from . import messages, watcher
from .attribution.sandbox_activity import SandboxActivity
from .checkpoints.changes import ToolCall
from .git.user_setup.settings import user_setup
from .private_folder import PrivateFolder
from .schedule import SETTLED, Schedule

if TYPE_CHECKING:
    from .isolated.preparation import ClaimedCopy
    from .replicated.session import Replication, ZoneReplica

# All in seconds. Notices gather for this long before they are read; longer if they keep coming.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.005, 0.1
# Git is synced this often, and less often if that would take more than a 20th of a core.
SHORTEST_SYNC, LONGEST_SYNC, SYNC_REST = 0.2, 0.6, 20
# Folders without a watch are polled this often, at no more than a 50th of a core.
SHORTEST_POLL, LONGEST_POLL, POLL_REST = 1, 10, 50
# The sandbox's counters are sampled this long after a change that follows a quiet time.
SAMPLE_DELAY = 0.02
# Lately saved files are flushed this long after the command starts, so no short run waits for it.
FLUSH_DELAY = 0.3
# After a killed supervisor, init has this long to end, and the kernel then to kill the rest.
INIT_ENDS_WITHIN, REST_ENDS_WITHIN = 60, 0.5

_SENDING = messages.SendTrees, messages.SendHomes
_FEW_WATCHES = (
    "some folders have no inotify watch, so each checkpoint looks at all their files. "
    "Raise fs.inotify.max_user_watches and max_user_instances if that is slow"
)


class Monitor:
    def __init__(
        self,
        settings: WorkspaceSettings,
        folder: PrivateFolder,
        channel: MessageChannel,
        claimed: "ClaimedCopy | None",
    ) -> None:
        """Follows the `claimed` copy, or else the user's own folder."""
        self._folder, self._channel, self._send = folder, channel, channel.send_unless_gone
        self._settings = settings
        root = claimed.copy.files if claimed else settings.project.workspace
        self._root_fd = os.open(root, OPEN_PATH)
        self._notifier = watcher.for_this_system(str(root))
        self._sandboxes = SandboxActivity(folder.run_id, root, time.time())
        parts = settings.store_cap, folder, self._notifier, self._sandboxes, self._send
        if claimed:
            from .isolated.workspace import IsolatedWorkspace

            self._workspace = IsolatedWorkspace(claimed, *parts)
        else:
            from .shared import SharedWorkspace

            self._workspace = SharedWorkspace(settings.project, *parts)
        self._replica: Replication | None = None
        """The way to the command's sandbox, if that shares no disk with the host."""
        self._zones: dict[str, ZoneReplica] = {}
        self._schedule = Schedule()
        self._open_tools: list[ToolCall] = []
        invocation = recognise(settings.command)
        self._is_agent = bool(invocation and invocation.agent.calls_tools)
        """Whether the command is known to make its changes in tool calls, even before its first."""
        self._said_few_watches = False
        self._is_isolated = bool(claimed)
        self._fresh: set[str] = set()
        """The paths that have changed while a tool call is open, until their author is asked."""
        self._heard_until = time.time()
        self._pause, self._changed_at = SHORTEST_PAUSE, -math.inf
        self._read_at = self._sample_at = self._outside_at = self._flush_at = math.inf
        self._sync_at = time.monotonic() + SHORTEST_SYNC
        self._poll_at = time.monotonic() + SHORTEST_POLL

    def run(self) -> None:
        """Serves a whole run. Raises CrenelError if that cannot go on, EOFError if none begins."""
        workspace, settings = self._workspace, self._settings
        user_setup(settings.project.workspace).ssh = settings.git_ssh
        needed, protected, config = workspace.prepare_git(settings.mounts)
        mounts = [(str(each.source), str(each.target), each.read_only) for each in needed]
        git_dirs = [*map(str, protected)]
        self._send(messages.GitPrepared(mounts=mounts, git_dirs=git_dirs, config=config))
        workspace.prepare_checkpoints(settings, lambda text: self._send(StartProgress(text=text)))
        self._announce_checkpoint()
        if workspace.store:  # Off the start's path, yet long before the kernel would write it.
            threading.Thread(target=workspace.store.sync, daemon=True).start()
        gc.freeze()
        gc.enable()
        try:
            while isinstance(starting := self._channel.receive(), _SENDING):
                self._send_trees(starting)
        except EOFError:
            if not paths.run_dir(self._folder.run_id).exists():
                raise
            self._end([])  # The run is on record, though its command never began.
            return
        assert isinstance(starting, messages.CommandStarting)
        if not self._is_isolated:
            self._flush_at = time.monotonic() + FLUSH_DELAY
        inits = [socket.socket(fileno=fd) for fd in starting.fds]
        try:
            last = self._serve()
        except EOFError:
            self._wait_for_inits(inits)
            last = self._open_tools
        self._end(last)

    def _announce_checkpoint(self) -> None:
        tree, notes = self._workspace.tree, self._workspace.notes
        theirs, ours = os.pipe()
        tree.before_reading = io.FileIO(ours, "w").close
        if tree.unwatched():  # No event would tell of a change there.
            tree.before_reading()
        listing, at, fds = tree.listing(), tree.surveyed_ns, [*self._notifier.fds, theirs]
        with paths.closing_fd(theirs):
            self._send(
                messages.FirstCheckpointTaken(notes=notes, listing=listing, listed_ns=at, fds=fds)
            )

    def _send_trees(self, request: messages.SendTrees | messages.SendHomes) -> None:
        from .isolated.workspace import IsolatedWorkspace
        from .replicated.session import Replication, ZoneReplica

        if isinstance(request, messages.SendHomes):
            for each in filter(None, (self._replica, *self._zones.values())):
                each.push_home()
        elif request.zone:
            self._zones[request.zone] = ZoneReplica(request, self._folder.run_id, self._send)
        else:
            assert isinstance(self._workspace, IsolatedWorkspace)
            self._replica = Replication(request, self._workspace, self._folder.run_id, self._send)
        self._send(messages.TreesSent())

    def _serve(self) -> list[ToolCall]:
        """Serves requests until the sandbox has gone. Returns the tool calls of its last step."""
        while True:
            self._work_until(self._channel.socket, 0 if self._channel.ready() else math.inf)
            match request := self._channel.receive():
                case messages.ToolCallsOpen():
                    self._open_tools, self._is_agent = _tool_calls(request.tool_calls), True
                case messages.TakeCheckpoint():
                    if self._catch_up():
                        self._checkpoint(_tool_calls(request.tool_calls))
                        self._send(messages.CheckpointTaken())
                case messages.SandboxEnded():
                    return _tool_calls(request.tool_calls)
                case _:
                    unexpected(request)

    def _catch_up(self) -> bool:
        """Brings a replica's changes back. If that fails, the run ends and nothing is let go on."""
        if self._replica and (error := self._replica.pull()):
            self._send(messages.TransferFailed(error=str(error)))
            return False
        return True

    def _wait_for_inits(self, inits: list[socket.socket]) -> None:
        """Waits for each sandbox's end. Init ends when it is hung up on, and then hangs up too."""
        deadline = time.monotonic() + INIT_ENDS_WITHIN
        for init in inits:
            with suppress(OSError):
                init.shutdown(socket.SHUT_WR)
                while self._work_until(init, deadline) and init.recv(READ_SIZE):
                    pass
        time.sleep(REST_ENDS_WITHIN)

    def _end(self, tool_calls: list[ToolCall]) -> None:
        workspace = self._workspace
        self._check_still_there()
        if self._replica:
            self._replica.finish()
        expected = bool(tool_calls) or not self._is_agent
        try:
            workspace.finish(tool_calls, self._heard_until, expected=expected)
            self._folder.remove()
        except (OSError, CrenelError) as error:
            message = f"{error}. Crenel's next command tries again, from {self._folder.path}"
            self._send(events.WorkspaceUnfinished(msg=message))
        self._report_secret_files()
        self._send(self._summary())
        workspace.tree.save()
        if workspace.store:
            workspace.store.sync()

    def _summary(self) -> messages.WorkspaceFinished:
        history, store = self._workspace.history, self._workspace.store
        if not (store and history.steps()):
            return messages.WorkspaceFinished(files={}, lines=[])
        from .diff.summary import summarise

        return summarise(history, store)

    def _work_until(self, awaited: socket.socket, deadline: float) -> bool:
        """Does what falls due until the socket is readable. Returns whether that came in time."""
        while True:
            due = self._do_what_is_due()
            listened = self._notifier.fds if self._read_at == math.inf else ()
            asked_at = time.time()
            wait = max(0, min(deadline, due) - time.monotonic())
            remote = self._replica.fds if self._replica else ()
            ready = select.select([awaited, *listened, *remote], [], [], wait)[0]
            if any(fd in ready for fd in listened):
                self._read_at = time.monotonic() + self._pause
            elif listened:
                self._heard_until = asked_at
            if awaited in ready or time.monotonic() >= deadline:
                return awaited in ready
            # This comes right after the look for a message, which may say that a tool call is open.
            if time.monotonic() >= self._schedule.due(tool_is_open=bool(self._open_tools)):
                if self._replica:
                    self._replica.pull()
                self._checkpoint(self._open_tools)

    def _do_what_is_due(self) -> float:
        """Does the periodic work whose time has come, and returns when more is due."""
        if self._replica and time.monotonic() >= self._replica.due():
            self._replica.pull()
            self._read_notices()
        if time.monotonic() >= self._read_at:
            self._read_notices()
        if time.monotonic() >= self._sample_at:
            self._sample_at = math.inf
            self._sandboxes.own(time.time())
        if time.monotonic() >= self._sync_at:
            self._sync()
        if time.monotonic() >= self._flush_at:
            self._flush_at = math.inf
            self._workspace.flush_recent_files()
        if time.monotonic() >= self._poll_at:
            self._poll()
        if time.monotonic() >= self._outside_at and (checkpointer := self._workspace.checkpointer):
            fresh, self._fresh, self._outside_at = self._fresh, set(), math.inf
            with self._tried_again_later():
                checkpointer.take_outside(fresh)
        step_at = self._schedule.due(tool_is_open=bool(self._open_tools))
        pull_at = self._replica.due() if self._replica else math.inf
        periodic = self._read_at, self._sample_at, self._sync_at, self._poll_at, self._outside_at
        return min(*periodic, self._flush_at, step_at, pull_at)

    def _read_notices(self) -> None:
        began, tree = time.monotonic(), self._workspace.tree
        since, self._heard_until, self._read_at = self._heard_until, time.time(), math.inf
        known = set(tree.repositories)
        changed = tree.read_events()
        self._report_secret_files()
        if self._replica:
            self._replica.push({str(tree.root)} if tree.overflowed else changed)
        self._note(changed, since)
        if tree.repositories - known:
            self._workspace.check_repositories()
        if tree.overflowed:
            self._schedule.changed(set(), began)
        self._pause = min(max(3 * (time.monotonic() - began), SHORTEST_PAUSE), LONGEST_PAUSE)

    def _report_secret_files(self) -> None:
        if paths := self._workspace.tree.take_secret_files():
            self._send(messages.SecretFilesChanged(paths=paths))

    def _note(self, changed: set[str], since: float) -> None:
        if not (pending := self._workspace.note(changed, (since, time.time()))):
            return
        now = time.monotonic()
        self._schedule.changed(pending, now)
        if now > self._changed_at + LONGEST_PAUSE:
            self._sample_at = now + SAMPLE_DELAY
        self._changed_at = now
        self._fresh |= pending
        self._outside_at = min(self._outside_at, now + SETTLED / 2)

    def _sync(self) -> None:
        self._check_still_there()
        self._folder.touch()
        began = time.process_time()
        self._workspace.check_repositories()
        if self._sync_git():
            self._schedule.changed(set(), time.monotonic())
        rest = SYNC_REST * (time.process_time() - began)
        self._sync_at = time.monotonic() + min(max(rest, SHORTEST_SYNC), LONGEST_SYNC)

    def _sync_git(self) -> bool:
        has_changed = self._workspace.sync_git()
        if self._replica:
            self._replica.push_git()
        return has_changed

    def _poll(self) -> None:
        began, tree = time.process_time(), self._workspace.tree
        self._note(tree.poll(), time.time() - LONGEST_POLL)
        self._report_secret_files()
        if tree.watcher.ran_out and not self._said_few_watches:
            self._said_few_watches = True
            self._send(events.WatchLimited(msg=_FEW_WATCHES, limit="watches"))
        rest = POLL_REST * (time.process_time() - began)
        self._poll_at = time.monotonic() + min(max(rest, SHORTEST_POLL), LONGEST_POLL)

    def _checkpoint(self, tool_calls: list[ToolCall]) -> None:
        self._check_still_there()
        self._sync_git()
        self._read_notices()
        expected = bool(tool_calls) or not self._is_agent
        changed = set[str]()
        with self._tried_again_later():
            changed = self._workspace.checkpoint(tool_calls, expected=expected)
        self._schedule.taken(changed, time.monotonic())
        self._fresh, self._outside_at = set(), math.inf

    def _check_still_there(self) -> None:
        """Raises CrenelError if the folder in which the run began is no longer at its path."""
        root = self._workspace.root
        try:
            stayed = os.path.samestat(root.lstat(), os.fstat(self._root_fd))
        except OSError as error:  # Others come of a closed folder above it, or of a network disk.
            stayed = not isinstance(error, FileNotFoundError | NotADirectoryError)
        if not stayed:
            raise CrenelError(f"{root} was moved or removed during the run")

    @contextmanager
    def _tried_again_later(self) -> Generator[None]:
        """Lets the run go on when the store fails. The next checkpoint has the same changes."""
        try:
            yield
        except (OSError, CrenelError) as error:
            message = f"a checkpoint failed, so its changes join the next step: {error}"
            self._send(events.CheckpointsLimited(msg=message))


def _tool_calls(pairs: list[tuple[str, str]]) -> list[ToolCall]:
    return [ToolCall(*pair) for pair in pairs]
