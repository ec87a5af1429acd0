"""Records what the sandbox was refused, each thing once: commands, files, sockets and memory."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..config.settings import SandboxSettings
from ..control.summary import Blocked
from ..guest.protocol import ExecRefused, FileRefused, OomKilled, ProgramMissing
from ..model.mount import Mount
from ..policy.fs_exec_rules import FsExecRule
from ..record import events
from ..record.events import FileDenied
from ..record.schema import DecisionTrace
from ..record.writer import Recorder
from ..sandbox import fs_rules, mount_plan
from ..util.errors import CrenelError
from ..workspace.monitor_process import check_workspace
from .init_client import InitClient
from .processes import ProcessRecorder, command_of, label

# Distinct refusals of each kind that are recorded.
REFUSAL_LIMIT = 1000


class DenialRecorder:
    def __init__(
        self,
        settings: SandboxSettings,
        mounts: Sequence[Mount],
        recorder: Recorder,
        processes: ProcessRecorder,
        init: InitClient,
    ) -> None:
        self._settings, self._mounts = settings, mounts
        self._recorder, self._processes = recorder, processes
        self._rules = {subject: fs_rules.denials(settings, subject) for subject in ("fs", "exec")}
        self._seen: dict[str, dict[str, Blocked]] = {"fs": {}, "exec": {}}
        self._full: set[str] = set()
        self.warnings: list[str] = []
        """Lines for the exit summary."""
        init.subscribe(ExecRefused, self._command)
        init.subscribe(FileRefused, self._file)
        init.subscribe(ProgramMissing, self._program)
        init.subscribe(OomKilled, self._out_of_memory)

    def listed(self) -> list[Blocked]:
        return [row for rows in self._seen.values() for row in rows.values()]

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
        self._record("exec", f"run {label(command)}", report.parent, event)

    def _file(self, report: FileRefused) -> None:
        trace: DecisionTrace
        if report.operation == "connect":
            trace = {"reason": "that socket was not made in the sandbox"}
        elif report.rule is not None:
            trace = self._by_rule("fs", report.rule)
        elif report.read_only:
            trace = {"reason": "it is read-only", **self._hint(Path(report.path))}
        elif report.path.startswith(f"{Path.home()}/."):  # A program makes its own, at first use.
            return
        elif hint := self._hint(Path(report.path)):
            trace = {"reason": "its folder is not shown to the sandbox", **hint}
        else:  # The host has no such folder either.
            return
        operation, path = report.operation, str(Path(report.path))
        event = FileDenied(msg="", operation=operation, path=path, trace=trace)
        self._record("fs", f"{operation} {path}", report.parent, event)

    def _program(self, report: ProgramMissing) -> None:
        """Records a missing program if the host has it, and no mount hides it on purpose."""
        if not (os.path.isfile(report.path) and os.access(report.path, os.X_OK)):
            return
        program = Path(report.path)
        if not any(program.is_relative_to(mount.target) for mount in self._mounts):
            trace: DecisionTrace = {"reason": "the host has it, and the sandbox is not shown it"}
            trace |= _rule_hint("allow_read", _installation_of(program))
            event = FileDenied(msg="", operation="run", path=str(program), trace=trace)
            self._record("fs", f"run {program}", report.parent, event)

    def _hint(self, path: Path) -> DecisionTrace:
        """Returns the rule that would make the path writable, if there is one."""
        wanted = path if os.path.isfile(path) else path.parent
        around = [mount for mount in self._mounts if path.is_relative_to(mount.target)]
        if around and (around[-1].source != around[-1].target or self._is_locked(around[-1])):
            return {}
        return _rule_hint("allow_write", wanted)

    def _is_locked(self, mount: Mount) -> bool:
        """Returns whether the mount lies in a writable one: Crenel or `-m` made it read-only."""
        outer = (each for each in self._mounts if mount.target.is_relative_to(each.target))
        return any(not each.read_only for each in outer)

    def _record(
        self, subject: str, what: str, parent: int | None, event: events.CommandDenied | FileDenied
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
        if cause := self._processes.cause(parent):
            event.process = cause.process
        event.msg = f"refused to {what}: {reason}"
        self._recorder.event(event)

    def _by_rule(self, subject: str, index: int) -> DecisionTrace:
        """Returns the fields that name a deny rule. Nothing outweighs one, so there is no hint."""
        rule = self._rules[subject][index]
        reason = f"denied by {rule.text} ({rule.origin})"
        return {"reason": reason, "rule": rule.text, "origin": rule.origin}


def _rule_hint(action: str, path: Path) -> DecisionTrace:
    """Returns the `fs` rule that shows a path, unless no sandbox may have it."""
    with suppress(CrenelError):
        check_workspace(path)
        mount_plan.check_mount(Mount(path, path, read_only=False))
        rule = FsExecRule.parse(["fs", action, str(path)], "")
        if os.path.exists(path) and not {'"', "'"} <= set(rule.word):
            return {"allow_with": rule.text}
    return {}


def _installation_of(program: Path) -> Path:
    """Returns the folder with a program's `bin` and `lib`, or else the program itself.

    It is never the home folder or one like ~/.local, which hold much else.
    """
    prefix, home = program.parent.parent, Path.home()
    is_general = home.is_relative_to(prefix) or (prefix.parent == home and prefix.name[0] == ".")
    is_whole = program.parent.name == "bin" and os.path.isdir(prefix / "lib")
    return prefix if is_whole and not is_general else program
