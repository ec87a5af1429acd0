"""The supervisor's side of the workspace monitor: it records its events and asks for steps."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..guest.channel import Message
from ..record.writer import Recorder
from ..util.errors import CrenelError
from ..workspace.monitor_process import LOST, MonitorProcess
from ..workspace.private_folder import recover_crashed

# More warnings would push the command's own output off the screen.
SUMMARY_LIMIT = 20
# Warnings and errors that are recorded.
WARNING_LIMIT = 1000
# Seconds spent on messages in one turn of the loop, so that requests and approvals do not wait.
TURN = 0.002
# A step names this many tool calls at most.
_NAMED = 16


class WorkspaceClient:
    """It is the proxy's `ToolListener`."""

    def __init__(
        self, monitor: MonitorProcess, recorder: Recorder, abandon: Callable[[str], None]
    ) -> None:
        self.files: dict[str, int] = {}
        """How many the run created, changed and deleted, once it is closed."""
        self.summary: list[str] = []
        self._monitor, self._channel = monitor, monitor.channel
        self._recorder, self._abandon = recorder, abandon
        self._open: dict[str, str] = {}
        self._ended: dict[str, str] = {}
        self._awaited: deque[asyncio.Future[None]] = deque()
        self._next_turn: asyncio.Handle | None = None
        self._done = asyncio.Event()
        self._failure: str | None = None
        self._began = False
        self._warnings: dict[str, None] = {}
        self._warning_count = 0

    def begin(self, init: socket.socket) -> None:
        """Call it just before the command starts. By `init`, the monitor can tell when it ends."""
        for event in self._monitor.early_events:
            self._record(event)
        try:
            self._channel.send("begin", [init.fileno()])
        except ConnectionError:
            raise CrenelError(LOST) from None
        self._began = True
        asyncio.get_running_loop().add_reader(self._channel.socket, self._read)
        self._channel.socket.setblocking(True)  # The loop has turned that off.
        self._read()

    def tool_began(self, span_id: str, label: str) -> None:
        self._open[span_id] = label
        self._send("tools", self._open)

    def tool_ended(self, span_id: str) -> None:
        if (label := self._open.pop(span_id, None)) is not None:
            self._ended[span_id] = label

    def checkpoint(self) -> asyncio.Future[None] | None:
        """Asks for a step if a tool call has ended. Returns the checkpoint under way, if any."""
        if self._ended and not self._done.is_set():
            self._awaited.append(asyncio.get_running_loop().create_future())
            self._send("checkpoint", self._ended | self._open)
            self._send("tools", self._open)
            self._ended = {}
        return self._awaited[-1] if self._awaited else None

    async def close(self) -> list[str]:
        """Call it once the sandbox has gone. Returns the warnings for the summary."""
        if self._began:
            self._send("end", self._ended | self._open)
            await self._done.wait()
        else:
            self._channel.socket.close()
        if self._failure:
            with suppress(ChildProcessError):
                os.waitpid(self._monitor.pid, 0)
            self._warnings |= dict.fromkeys(recover_crashed(self._monitor.workspace))
        if any(self.files.values()):
            message = ", ".join(f"{count} {kind}" for kind, count in self.files.items())
            self._recorder.event(
                "info", "supervisor", "fs.summary", f"files: {message}", **self.files
            )
        more = len(self._warnings) - SUMMARY_LIMIT
        shown = [*self._warnings][:SUMMARY_LIMIT] + [f"and {more} more warnings"] * (more > 0)
        return [*map(self._recorder.redactor.text, shown)]

    def _send(self, kind: str, tool_calls: dict[str, str]) -> None:
        with suppress(ConnectionError):  # As the reader will find.
            self._channel.send(kind, tool_calls=[*tool_calls.items()][:_NAMED])

    def _read(self) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        deadline = time.monotonic() + TURN
        try:
            while not self._done.is_set() and self._channel.ready():
                if time.monotonic() > deadline:
                    self._next_turn = asyncio.get_running_loop().call_soon(self._read)
                    return
                self._handle(self._channel.receive())
        except EOFError:
            self._fail(LOST)

    def _handle(self, report: Message) -> None:
        match report["kind"]:
            case "event":
                self._record(report)
            case "checkpointed":
                self._awaited.popleft().set_result(None)
            case "failed":
                self._fail(report["error"])
            case _:
                self.files = report["files"]
                self.summary = [*map(self._recorder.redactor.text, report["lines"])]
                self._stop_reading()

    def _fail(self, reason: str) -> None:
        """Ends the run. A reply that waits for its checkpoint is never passed on."""
        self._failure = reason
        self._stop_reading()
        self._abandon(reason)

    def _stop_reading(self) -> None:
        asyncio.get_running_loop().remove_reader(self._channel.socket)
        self._done.set()

    def _record(self, report: Message) -> None:
        level, message = report["level"], report["message"]
        if level in ("warn", "error"):
            self._warning_count += 1
            if self._warning_count > WARNING_LIMIT:
                return
            self._warnings.setdefault(message)
        self._recorder.event(level, "supervisor", report["event"], message, **report["data"])
