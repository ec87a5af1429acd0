"""Records the commands, files and Unix sockets that the sandbox was refused, each one once."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..config.settings import SandboxSettings
from ..control.frames import Blocked
from ..guest.channel import Message
from ..model.mount import Mount
from ..policy.fs_exec_rules import LocalRule
from ..record.writer import Recorder
from ..sandbox import fs_rules, mount_plan
from ..util.errors import CrenelError
from ..workspace.options import check_workspace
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
    ) -> None:
        self._settings = settings
        self._mounts = mounts
        self._recorder = recorder
        self._processes = processes
        self._rules = {subject: fs_rules.denials(settings, subject) for subject in ("fs", "exec")}
        self._seen: dict[str, dict[str, Blocked]] = {"fs": {}, "exec": {}}
        self._full: set[str] = set()

    def listed(self) -> list[Blocked]:
        return [row for rows in self._seen.values() for row in rows.values()]

    def command(self, report: Message) -> None:
        command = command_of(report, self._recorder.redactor)
        grounds = self._by_rule("exec", report["rule"])
        self._record("exec", f"run {label(command)}", report, command | grounds)

    def file(self, report: Message) -> None:
        path, operation = Path(report["path"]), report["operation"]
        if report["why"] == "rule":
            grounds = self._by_rule("fs", report["rule"])
        elif report["why"] == "socket":
            grounds = {"reason": "that socket was not made in the sandbox"}
        elif report["why"] == "read-only":
            grounds = {"reason": "it is read-only", **self._hint(path)}
        elif hint := self._hint(path):
            grounds = {"reason": "its folder is not shown to the sandbox", **hint}
        else:  # The host has no such folder either.
            return
        about = {"operation": operation, "path": str(path)}
        self._record("fs", f"{operation} {path}", report, about | grounds)

    def _hint(self, path: Path) -> dict[str, str]:
        """Returns the rule that would make the path writable, if there is one."""
        wanted = path if os.path.isfile(path) else path.parent
        around = [mount for mount in self._mounts if path.is_relative_to(mount.target)]
        if around and (around[-1].source != around[-1].target or self._is_locked(around[-1])):
            return {}
        with suppress(CrenelError):
            check_workspace(wanted)
            mount_plan.check_mount(Mount(wanted, wanted, read_only=False))
            rule = LocalRule.parse(["fs", "allow_write", str(wanted)], "")
            if os.path.exists(wanted) and not {'"', "'"} <= set(rule.word):
                return {"allow_with": rule.text}
        return {}

    def _is_locked(self, mount: Mount) -> bool:
        """Returns whether the mount lies in a writable one: Crenel or `-m` made it read-only."""
        outer = (each for each in self._mounts if mount.target.is_relative_to(each.target))
        return any(not each.read_only for each in outer)

    def _record(self, subject: str, what: str, report: Message, data: Message) -> None:
        seen, what = self._seen[subject], self._recorder.redactor.text(what)
        if what in seen or subject in self._full:
            return
        if len(seen) == REFUSAL_LIMIT:
            self._full.add(subject)
            message = f"{REFUSAL_LIMIT} {subject} refusals are recorded, and no more will be"
            self._recorder.event("warn", "backend", "diag.tracing_limited", message)
            return
        reason = self._recorder.redactor.text(data["reason"])
        seen[what] = Blocked(
            destination=what, count=1, allow_with=data.get("allow_with"), reason=reason
        )
        if cause := self._processes.cause(report["parent"]):
            data["process"] = cause.process
        message = f"refused to {what}: {reason}"
        self._recorder.event("warn", "backend", f"{subject}.denied", message, **data)

    def _by_rule(self, subject: str, index: int) -> dict[str, str]:
        """Returns the fields that name a deny rule. Nothing outweighs one, so there is no hint."""
        rule = self._rules[subject][index]
        reason = f"denied by {rule.text} ({rule.origin})"
        return {"reason": reason, "rule": rule.text, "origin": rule.origin}
