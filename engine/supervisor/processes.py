"""Records the commands that init reports: an event and a span for each."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from ..guest.protocol import CommandLine, ExecEnded, ExecStarted
from ..model.cause import Cause
from ..record.events import CommandFields, CommandLaunched, TracingLimited
from ..record.redaction.redactor import Redactor
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..util.text import clip, escape_controls
from .init_client import InitClient
from .output_recorder import OutputRecorder

if TYPE_CHECKING:
    from ..llm.observer import ModelObserver

# Characters of a command line in the record, as for a request's body.
ARGV_LIMIT = 8192
# Characters of a command line in a question or a message.
COMMAND_SHOWN = 120
# What a line that waits counts for, besides its arguments.
_LINE_SIZE = 64


class ProcessRecorder:
    """Holds the commands that still run, of which init follows a bounded number."""

    def __init__(self, recorder: Recorder, top_span: str, init: InitClient) -> None:
        self._recorder = recorder
        self.top_span = top_span
        self._running: dict[int, tuple[OpenSpan, Cause]] = {}
        self._shims: dict[int, Cause] = {}
        self._overflowed = self._is_late = False
        self._late = OutputRecorder(recorder)
        self._unrecorded: dict[str, asyncio.Future[Cause]] = {}
        """By its span, each launch that waits for files of secrets, and then gives its cause."""
        self.models: ModelObserver | None = None
        """Knows the open tool calls, once the run has had traffic."""
        self.on_launch: Callable[[CommandFields], None] = lambda _command: None
        self.on_failure: list[Callable[[CommandFields, int], None]] = []
        """Each is told of every command that fails, with its exit code."""
        self.on_start: Callable[[ExecStarted, Cause, Cause | None], None] = lambda _r, _c, _p: None
        self.on_end: Callable[[int], None] = lambda _serial: None
        init.cause_of, init.once_recorded = self.cause, self.once_recorded
        init.subscribe(ExecStarted, self._launched)
        init.subscribe(ExecEnded, self._ended)

    def cause(self, serial: int | None) -> Cause | None:
        if serial is None:
            return None
        return self._running[serial][1] if serial in self._running else self._shims.get(serial)

    def once_recorded(self, cause: Cause | None) -> Awaitable[Cause] | None:
        """Returns what to wait for, if a process may have been given a secret that is still on its
        way from a remote sandbox. The result is the cause without that secret."""
        launch = self._launch_of(cause)
        return launch and asyncio.shield(launch)

    def in_turn(self, write: Callable[[Cause | None], None], serial: int | None) -> None:
        """Calls `write` with a process's cause, once all secrets written so far are known."""
        cause = self.cause(serial)
        launch = self._launch_of(cause)
        self._write(lambda: write(launch.result() if launch else cause))

    def add_users(self, serial: int, pid: int, span: OpenSpan) -> None:
        """Takes the shim of a `crenel exec`. All that runs below it is the user's."""
        self._shims[serial] = Cause(span.id, pid, span.attributes["summary"], by_user=True)

    def _launched(self, report: ExecStarted) -> None:
        parent = self.cause(report.parent)
        parent_span, calls = (parent.span, parent.tool_calls) if parent else (self.top_span, ())
        link: Mapping[str, object] = {}
        if by_user := bool(parent and parent.by_user):
            link = {"by": "user"}
        elif tool := self.models and self.models.link_process(
            report.command.argv, report.at, calls
        ):
            parent_span, calls, link = tool.span, tool.chain, tool.attributes
        self._recorder.redactor.known.refresh()
        command = command_of(report.command, self._recorder.redactor)
        if not by_user:
            self.on_launch(command)
        about = {**command, "pid": report.pid, **link}
        span = OpenSpan("process/exec", parent_span, about, report.at)
        cause = Cause(span.id, report.pid, label(command), calls, by_user)

        def write() -> None:
            fields = command
            if is_late:  # A secret may be known by now, and must be redacted before the cut.
                span.attributes.update(
                    fields := command_of(report.command, self._recorder.redactor)
                )
                safe = cause._replace(command=label(fields))
                self._unrecorded.pop(span.id).set_result(safe)
                if report.serial in self._running:
                    self._running[report.serial] = span, safe
            outer = parents_launch.result() if parents_launch else parent
            self._recorder.event(
                CommandLaunched(
                    msg=label(fields) if is_late else cause.command,
                    command=fields,
                    pid=report.pid,
                    link=link,
                    span_id=span.id,
                    ppid=report.ppid,
                    parent=outer and outer.process,
                )
            )
            self._recorder.open_span(span)

        parents_launch = self._launch_of(parent)
        if is_late := self._recorder.redactor.known.files_are_remote:
            self._unrecorded[span.id] = asyncio.get_running_loop().create_future()
        self._write(write, sum(map(len, report.command.argv)))
        if not cause.by_user:
            self.on_start(report, cause, parent)
        if report.followed:
            self._running[report.serial] = span, cause
        elif not self._overflowed:
            self._overflowed = True
            message = (
                "too many commands run at once to follow them all, so some spans have no end, "
                "and what those commands do counts as their parents'"
            )
            self._recorder.event(TracingLimited(msg=message))

    def _ended(self, report: ExecEnded) -> None:
        if report.serial < 0:
            self._shims.pop(report.serial, None)
            return
        span, cause = self._running.pop(report.serial)
        self.on_end(report.serial)
        if (code := report.code) is not None:
            span.attributes["exit_code"] = code
        if code and not cause.by_user:
            for listener in self.on_failure:
                listener(cast(CommandFields, span.attributes), code)
        self._write(partial(self._recorder.end_span, span, report.at, failed=bool(code)))

    def _write(self, write: Callable[[], None], size: int = 0) -> None:
        """Records at once, or else once a remote sandbox's new files of secrets have come."""
        self._is_late |= self._recorder.redactor.known.files_are_remote
        if self._is_late:
            self._late.add_write(_LINE_SIZE + size, write)
        else:
            write()

    def _launch_of(self, cause: Cause | None) -> asyncio.Future[Cause] | None:
        return self._unrecorded.get(cause.span) if cause else None

    async def finish_recording(self) -> None:
        await self._late.finish()

    def close(self) -> None:
        """Ends the spans of whatever still ran, which has died with the sandbox."""
        for span, _ in self._running.values():
            self._recorder.end_span(span)
        self._running.clear()


def command_of(report: CommandLine, redactor: Redactor) -> CommandFields:
    """Returns a command's fields for the record. Its arguments are redacted first, and then cut."""
    whole: list[str] = redactor.value(report.argv)
    argv: list[str] = []
    room = ARGV_LIMIT
    for argument in whole:
        if room > 0:
            argv.append(clip(argument, room))
            room -= len(argument) + 1
    fields = CommandFields(argv=argv, program=redactor.text(report.program), cwd=report.cwd)
    if report.more or argv != whole:
        fields["argv_truncated"] = True
    return fields


def label(command: CommandFields) -> str:
    name, *rest = command["argv"] or [command["program"]]
    line = shlex.join([os.path.basename(name), *rest[:COMMAND_SHOWN]])
    return clip(escape_controls(line[: COMMAND_SHOWN + 1]), COMMAND_SHOWN)
