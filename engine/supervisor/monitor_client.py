"""Talks to the workspace monitor for the supervisor: asks for steps, and records its events."""

import asyncio
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..guest.channel import MOST_DESCRIPTORS, Failed, Message
from ..guest.protocol import WatchSecretFiles
from ..process.spawn import unexpected
from ..record.events import FilesSummary, RunEvent, StepTaken
from ..record.writer import Recorder
from ..sandbox.transport import InitConnection
from ..util.errors import CrenelError
from ..workspace import messages
from ..workspace.checkpoints.history import History
from ..workspace.monitor_process import LOST, MonitorProcess
from ..workspace.private_folder import recover_crashed
from ..workspace.secrets.sightings import Sightings
from .channel_reader import ChannelReader

if TYPE_CHECKING:
    from .relayed_secrets import RelayedSecrets

# More warnings would push the command's own output off the screen.
SUMMARY_LIMIT = 20
# Warnings and errors that are recorded.
WARNING_LIMIT = 1000
# A step names this many tool calls at most.
_NAMED = 16
# Seconds after a failed transfer for the sandbox to report the cause, such as its eviction.
_CAUSE_WITHIN = 3
# Seconds after which the user is told that the run's end waits for a sandbox's files.
_SLOW_TRANSFER = 3


class MonitorClient:
    """Serves as the `ToolListener` of the run's model calls."""

    def __init__(
        self, monitor: MonitorProcess, recorder: Recorder, fail_run: Callable[[str], None]
    ) -> None:
        self.files: dict[str, int] = {}
        """How many the run created, changed and deleted, once it is closed."""
        self.summary: list[str] = []
        self.transfer_error: str | None = None
        """What did not come back from a sandbox on another machine, and why."""
        self.on_step: Callable[[StepTaken], None] = lambda _step: None
        self.on_slow_transfer: Callable[[int], None] = lambda _seconds: None
        self._monitor, self._channel = monitor, monitor.channel
        self._recorder, self._fail_run = recorder, fail_run
        self._send = monitor.channel.send_unless_gone
        self._open: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        self._awaited: deque[asyncio.Future[None]] = deque()
        self._reader = ChannelReader(self._channel, self._handle, lambda: self._fail(LOST))
        self._failure: str | None = None
        self._warnings: dict[str, None] = {}
        self._warning_count = 0
        self._relays: list[RelayedSecrets] = []
        self._is_refreshing = False
        self._awaits_change = not monitor.has_replica
        """Whether the watch on this machine waits for the workspace's first change."""
        self._first_change = select.poll()
        for fd in monitor.ready.fds:  # They are checked in the order in which news passes them.
            self._first_change.register(fd, select.POLLIN)
        self._sightings = Sightings(History(recorder.run_id))
        self._searching: asyncio.Task[None] | None = None
        self._has_new_step = False

    def begin(self, inits: list[socket.socket]) -> None:
        """Tells the monitor that a command is about to start, and begins to read from it.

        `inits` lead to the sandboxes that can write the workspace.
        """
        for event in self._monitor.early_events:
            self._record(event)
        self._monitor.secret_files.report = self._record
        self._recorder.redactor.known.refresh = self._refresh_secrets
        fds = [init.fileno() for init in inits[:MOST_DESCRIPTORS]]
        try:
            self._channel.send(messages.CommandStarting(fds=fds))
        except ConnectionError:
            raise CrenelError(LOST) from None
        self._reader.start()
        self._expect_secrets()

    def follow_relay(self, root: str, init: InitConnection) -> None:
        """Has a sandbox's relay report the files of secrets in the workspace at `root`."""
        from .relayed_secrets import RelayedSecrets

        request = WatchSecretFiles(root=root, listing=self._monitor.ready.listing)
        self._relays.append(RelayedSecrets(self._monitor.secret_files, request, init))

    def tool_began(self, span_id: str, label: str) -> None:
        self._open[span_id] = label
        self._send(messages.ToolCallsOpen(tool_calls=_named(self._open)))

    def tool_ended(self, span_id: str) -> None:
        if (label := self._open.pop(span_id, None)) is not None:
            self._ended[span_id] = label

    def checkpoint(self) -> asyncio.Future[None] | None:
        """Asks for a step if a tool call has ended. Returns the checkpoint under way, if any."""
        if self._ended and not self._reader.stopped.is_set():
            self._awaited.append(asyncio.get_running_loop().create_future())
            self._send(messages.TakeCheckpoint(tool_calls=_named(self._ended | self._open)))
            self._send(messages.ToolCallsOpen(tool_calls=_named(self._open)))
            self._ended = {}
        return self._awaited[-1] if self._awaited else None

    async def close(self) -> list[str]:
        """Has the monitor finish, once the sandbox has gone. Returns warnings for the summary."""
        self._awaits_change = False
        for fd in self._monitor.ready.fds:  # The last to close an inotify waits for the kernel.
            os.close(fd)
        if self._reader.started:
            self._send(messages.SandboxEnded(tool_calls=_named(self._ended | self._open)))
            await self._until_finished()
        else:
            self._channel.socket.close()
        if self._failure:
            with suppress(ChildProcessError):
                os.waitpid(self._monitor.pid, 0)
            self._warnings |= dict.fromkeys(recover_crashed(self._monitor.workspace))
        if self._searching:
            await self._searching
        if any(self.files.values()):
            message = ", ".join(f"{count} {kind}" for kind, count in self.files.items())
            self._recorder.event(FilesSummary(msg=f"files: {message}", **self.files))
        more = len(self._warnings) - SUMMARY_LIMIT
        shown = [*self._warnings][:SUMMARY_LIMIT] + [f"and {more} more warnings"] * (more > 0)
        return [*map(self._recorder.redactor.text, shown)]

    async def _until_finished(self) -> None:
        waited, pause = 0, _SLOW_TRANSFER
        while not self._reader.stopped.is_set():
            try:
                await asyncio.wait_for(
                    self._reader.stopped.wait(), pause if self._monitor.has_replica else None
                )
            except TimeoutError:
                self.on_slow_transfer(waited := waited + pause)
                pause *= 2

    def _refresh_secrets(self) -> None:
        if self._is_refreshing:  # A new secret is being recorded.
            return
        self._is_refreshing = True
        try:
            for relay in self._relays:
                relay.read_all_sent()
            files, ready = self._monitor.secret_files, self._monitor.ready
            if self._awaits_change and self._first_change.poll(0):
                self._awaits_change = False
                files.follow(ready.listing, ready.listed_ns)
            files.refresh()
        finally:
            self._is_refreshing = False

    def _handle(self, report: Message) -> None:
        match report:
            case RunEvent():
                self._record(report)
            case messages.CheckpointTaken():
                self._awaited.popleft().set_result(None)
            case messages.SecretFilesChanged():
                self._monitor.secret_files.add(report.paths)
            case messages.TransferFailed():
                self.transfer_error = report.error
                asyncio.get_running_loop().call_later(_CAUSE_WITHIN, self._fail_run, report.error)
            case Failed():
                self._fail(report.error)
            case messages.WorkspaceFinished():
                self.files = report.files
                self.summary = [*map(self._recorder.redactor.text, report.lines)]
                self._reader.stop()
            case _:
                unexpected(report)

    def _fail(self, reason: str) -> None:
        """Ends the run. A reply that waits for its checkpoint is never passed on."""
        self._failure = reason
        self._reader.stop()
        self._fail_run(reason)

    def _record(self, event: RunEvent) -> None:
        if event.is_warning:
            self._warning_count += 1
            if self._warning_count > WARNING_LIMIT:
                return
            self._warnings.setdefault(event.msg)
        self._recorder.event(event)
        if isinstance(event, StepTaken):
            self.on_step(event)
        if isinstance(event, StepTaken) and self._expect_secrets():
            self._has_new_step = True
            self._searching = self._searching or asyncio.create_task(self._search_steps())

    def _expect_secrets(self) -> bool:
        with suppress(OSError):
            return bool(self._recorder.redactor.known) and self._sightings.expect()
        return False

    async def _search_steps(self) -> None:
        """Notes where new steps hold secrets. A report leaves out a step for which this fails."""
        while self._has_new_step:
            self._has_new_step = False
            with suppress(Exception):
                values = [*self._recorder.redactor.known.names]
                await asyncio.to_thread(self._sightings.search, values)
        self._searching = None


def _named(tool_calls: dict[str, str]) -> list[tuple[str, str]]:
    return [*tool_calls.items()][:_NAMED]
