"""Records what the sandbox was refused, each thing once: commands, files, sockets and memory."""

import asyncio
import errno
import os
from pathlib import Path

from ..config.settings import SandboxSettings
from ..control.summary import Blocked
from ..guest.protocol import ExecRefused, FileRefused, OomKilled, ProgramMissing
from ..model.cause import Cause
from ..record import events
from ..record.events import CommandFields, FileDenied
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..sandbox import fs_rules
from ..sandbox.sandbox import Sandbox
from .hints.host_caches import CACHES
from .hints.output import OutputWindow, whole
from .hints.path_advice import PathAdvice
from .hints.printed_errors import PrintedErrors
from .init_client import InitClient
from .processes import ProcessRecorder, command_of, label

# Distinct refusals of each kind that are recorded.
REFUSAL_LIMIT = 1000
# Seconds. Init sends its reports in batches.
INIT_HEAD_START = 0.5


class DenialRecorder:
    def __init__(
        self,
        settings: SandboxSettings,
        sandbox: Sandbox,
        recorder: Recorder,
        processes: ProcessRecorder,
        init: InitClient,
    ) -> None:
        self._settings = settings
        overlay, has_image = sandbox.backend.overlay, bool(sandbox.backend.image)
        layers = [layer.path for layer in overlay.layers] if overlay else []
        self._advice = PathAdvice(settings, sandbox.mounts, has_image, layers)
        self._printed = PrintedErrors()
        self._caches = [*CACHES]
        """Those that no tool has missed yet."""
        self._named: set[Path] = set()
        self._unchecked: dict[tuple[int, str], str] = {}
        self.paths: set[Path] = set()
        """The paths of the recorded refusals."""
        self._recorder, self._processes = recorder, processes
        self._rules = {subject: fs_rules.denials(settings, subject) for subject in ("fs", "exec")}
        self._seen: dict[str, dict[str, Blocked]] = {"fs": {}, "exec": {}}
        self._full: set[str] = set()
        self.warnings: list[str] = []
        """Lines for the exit summary."""
        processes.on_failure.append(self._note_arguments)
        init.subscribe(ExecRefused, self._command)
        init.subscribe(FileRefused, self._file)
        init.subscribe(ProgramMissing, self._program)
        init.subscribe(OomKilled, self._out_of_memory)

    def read(self, output: OutputWindow, seen_in: str = "the output") -> None:
        self._check_soon([*self._printed.find(output)], seen_in)
        for cache in [each for each in self._caches if each.is_missed_in(output)]:
            self._caches.remove(cache)
            trace = self._advice.if_cache_not_shown(cache)
            self._record_file("read", cache.on_host(), trace, None, seen_in)

    def read_tool_result(self, text: str) -> None:
        self.read(whole(text), "a tool result")

    def close(self) -> None:
        self._check_printed()
        for path in sorted(self._named - self.paths):
            trace = self._advice.if_argument_not_shown(path)
            self._record_file("open", path, trace, None, "a failed command's arguments")

    def listed(self) -> list[Blocked]:
        rows = (row for rows in self._seen.values() for row in rows.values())
        return [*map(self._recorder.in_zone, rows)]

    def warn_of_no_tracing(self) -> None:
        """Warns of what is lost where the kernel cannot report calls."""
        cause = "seccomp cannot report calls here, so"
        lost = (
            "programs that ignore the proxy variables reach named hosts on ports 80 and 443 only. "
            "Before Linux 7.1, Unix sockets cannot be made"
        )
        self._recorder.event(events.CaptureLimited(msg=f"{cause} {lost}"))
        lost = "commands and refused files are not recorded, and requests name no process"
        self._recorder.event(events.TracingLimited(msg=f"{cause} {lost}"))
        if rules := [rule.text for rule in self._rules["exec"]]:
            message = f"{cause} the exec deny rules are NOT enforced"
            self._recorder.event(events.RulesUnenforced(msg=message, rules=rules))
            self.warnings.append(message)

    def _out_of_memory(self, report: OomKilled) -> None:
        count, limit = report.count, self._settings.memory or 0
        killed = "a process was" if count == 1 else f"{count} processes were"
        message = f"out of memory: {killed} killed at the limit of {limit >> 20} MiB (--memory)"
        self._recorder.event(events.OutOfMemory(msg=message, killed=count, limit_bytes=limit))
        self.warnings.append(message)

    def _command(self, report: ExecRefused) -> None:
        command = command_of(report.command, self._recorder.redactor)
        event = events.CommandDenied(
            msg="", command=command, trace=self._by_rule("exec", report.rule)
        )
        self._record("exec", f"run {label(command)}", self._processes.cause(report.parent), event)

    def _file(self, report: FileRefused) -> None:
        path = Path(report.path)
        trace: DecisionTrace | None
        if report.operation == "connect":
            trace = {"reason": "that socket was not made in the sandbox"}
        elif report.operation == "chown":
            trace = {"reason": "the sandbox has only your user and your main group"}
        elif report.rule is not None:
            trace = self._by_rule("fs", report.rule)
        elif report.read_only:
            trace = self._advice.read_only(path)
        else:
            trace = self._advice.if_folder_not_shown(path)
        self._record_file(report.operation, path, trace, self._processes.cause(report.parent))

    def _program(self, report: ProgramMissing) -> None:
        path, cause = Path(report.path), self._processes.cause(report.parent)
        self._record_file("run", path, self._advice.if_program_not_shown(path), cause)

    def _note_arguments(self, command: CommandFields, _code: int) -> None:
        """Keeps the paths that a failed command was given, since many say only "not valid"."""
        for word in command["argv"][1:]:
            if (text := word.rpartition("=")[2]).startswith(("../", f"{Path.home()}/")):
                path = Path(os.path.normpath(os.path.join(command["cwd"], text)))
                if len(self._named) < REFUSAL_LIMIT and text.isprintable():
                    self._named.add(path)

    def _check_soon(self, errors: list[tuple[int, str]], seen_in: str) -> None:
        """Holds printed errors for a moment, since init may report the same paths first-hand."""
        if errors and not self._unchecked:
            asyncio.get_running_loop().call_later(INIT_HEAD_START, self._check_printed)
        self._unchecked |= dict.fromkeys(errors, seen_in)

    def _check_printed(self) -> None:
        """Records the printed errors that the mounts bear out."""
        checks = {
            errno.EROFS: ("write", self._advice.if_read_only),
            errno.EBUSY: ("move or delete", self._advice.if_mount_point),
            errno.ENOENT: ("open", self._advice.if_not_shown),
            errno.EXDEV: ("rename", self._advice.if_near_layer),
        }
        unchecked, self._unchecked = self._unchecked, {}
        for (code, text), seen_in in unchecked.items():
            path = Path(os.path.normpath(self._settings.project.workspace / text))
            operation, check = checks[code]
            if path not in self.paths:
                self._record_file(operation, path, check(path), None, seen_in)

    def _record_file(
        self,
        operation: str,
        path: Path,
        trace: DecisionTrace | None,
        cause: Cause | None,
        seen_in: str | None = None,
    ) -> None:
        if trace and "fs" not in self._full:
            self.paths.add(path)
            what = f"{operation} {path}" + f" (seen in {seen_in})" * bool(seen_in)
            event = FileDenied(
                msg="", operation=operation, path=str(path), trace=trace, seen_in=seen_in
            )
            self._record("fs", what, cause, event)

    def _record(
        self, subject: str, what: str, cause: Cause | None, event: events.CommandDenied | FileDenied
    ) -> None:
        """Completes the event with its message and process, and records it if it is new."""
        seen, what = self._seen[subject], self._recorder.redactor.text(what)
        if what in seen or subject in self._full:
            return
        if len(seen) == REFUSAL_LIMIT:
            self._full.add(subject)
            message = f"{REFUSAL_LIMIT} {subject} refusals are recorded, and no more will be"
            self._recorder.event(events.TracingLimited(msg=message))
            self.warnings.append(f"{message}, so the count of refusals leaves the later ones out")
            return
        reason = self._recorder.redactor.text(event.trace.get("reason", ""))
        seen[what] = Blocked(
            destination=what, count=1, allow_with=event.trace.get("allow_with"), reason=reason
        )
        if cause:
            event.process = cause.process
        event.msg = f"refused to {what}: {reason}"
        self._recorder.event(event)

    def _by_rule(self, subject: str, index: int) -> DecisionTrace:
        """Returns the fields that name a deny rule. Nothing outweighs one, so there is no hint."""
        rule = self._rules[subject][index]
        reason = f"denied by {rule.text} ({rule.origin})"
        return {"reason": reason, "rule": rule.text, "origin": rule.origin}
