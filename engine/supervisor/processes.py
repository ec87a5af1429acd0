"""Records the commands that init reports: an event and a span for each."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

from ..guest.protocol import CommandLine, ExecEnded, ExecStarted
from ..model.cause import Cause
from ..record.events import CommandFields, CommandLaunched, TracingLimited
from ..record.redaction.redactor import Redactor
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..util.text import clip, escape_controls
from .init_client import InitClient

if TYPE_CHECKING:
    from ..llm.observer import ModelObserver

# Characters of a command line in the record, as for a request's body.
ARGV_LIMIT = 8192
# Characters of a command line in a question or a message.
COMMAND_SHOWN = 120


class ProcessRecorder:
    """Holds the commands that still run, of which init follows a bounded number."""

    def __init__(self, recorder: Recorder, top_span: str, init: InitClient) -> None:
        self._recorder = recorder
        self.top_span = top_span
        self._running: dict[int, tuple[OpenSpan, Cause]] = {}
        self._shims: dict[int, Cause] = {}
        self._overflowed = False
        self.models: ModelObserver | None = None
        """Knows the open tool calls, once the run has had traffic."""
        self.on_launch: Callable[[CommandFields], None] = lambda _command: None
        self.on_failure: list[Callable[[CommandFields, int], None]] = []
        """Each is told of every command that fails, with its exit code."""
        self.on_start: Callable[[ExecStarted, Cause, Cause | None], None] = lambda _r, _c, _p: None
        self.on_end: Callable[[int], None] = lambda _serial: None
        init.cause_of = self.cause
        init.subscribe(ExecStarted, self._launched)
        init.subscribe(ExecEnded, self._ended)

    def cause(self, serial: int | None) -> Cause | None:
        if serial is None:
            return None
        return self._running[serial][1] if serial in self._running else self._shims.get(serial)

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
        command = command_of(report.command, self._recorder.redactor)
        if not by_user:
            self.on_launch(command)
        about = {**command, "pid": report.pid, **link}
        span = OpenSpan("process/exec", parent_span, about, report.at)
        cause = Cause(span.id, report.pid, label(command), calls, by_user)
        self._recorder.event(
            CommandLaunched(
                msg=cause.command,
                command=command,
                pid=report.pid,
                link=link,
                span_id=span.id,
                ppid=report.ppid,
                parent=parent and parent.process,
            )
        )
        self._recorder.open_span(span)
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
        self._recorder.end_span(span, report.at, failed=bool(code))

    def close(self) -> None:
        """Ends the spans of whatever still ran, which has died with the sandbox."""
        for span, _ in self._running.values():
            self._recorder.end_span(span)
        self._running.clear()


def command_of(report: CommandLine, redactor: Redactor) -> CommandFields:
    """Returns a command's fields for the record. Its arguments are redacted first, and then cut."""
    redactor.known.refresh()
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
