"""Routes init's reports to their recorders: commands, denials and changes to the workspace."""

from typing import TYPE_CHECKING

from ..config.settings import SandboxSettings
from ..control.frames import LocalActivity
from ..guest.channel import Message
from ..record.writer import Recorder
from ..sandbox import fs_rules
from ..sandbox.sandbox import Sandbox
from ..workspace.monitor_process import MonitorProcess
from .denials import DenialRecorder
from .init_client import InitClient
from .processes import ProcessRecorder
from .work_log import WorkLog
from .workspace import WorkspaceClient

if TYPE_CHECKING:
    from ..llm.observer import ModelObserver


class SandboxEvents:
    def __init__(
        self,
        settings: SandboxSettings,
        sandbox: Sandbox,
        monitor: MonitorProcess,
        recorder: Recorder,
        init: InitClient,
        top_span: str,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._warnings: list[str] = []
        self.processes = ProcessRecorder(recorder, top_span)
        self.workspace = WorkspaceClient(monitor, recorder, init.fail_run)
        self.work = WorkLog(init.ask_for_work, relayed=sandbox.backend.relayed)
        self._denials = DenialRecorder(settings, sandbox.mounts, recorder, self.processes)
        init.cause_of = self.processes.cause
        init.handlers |= {
            "exec": self.processes.launched,
            "ended": self.processes.ended,
            "exec_denied": self._denials.command,
            "fs_denied": self._denials.file,
            "out_of_memory": self._out_of_memory,
            "work": self.work.add,
        }

    def follow_model_calls(self) -> "ModelObserver":
        """Starts to link commands to tool calls. A run with no traffic is spared the import."""
        from ..llm.observer import ModelObserver

        self.processes.models = ModelObserver(self._recorder, self.workspace)
        return self.processes.models

    def warn_of_no_tracing(self) -> None:
        """Warns of what is lost where the kernel cannot report calls."""
        lost = "commands and refused files are not recorded, and requests name no process"
        message = f"seccomp cannot report calls here, so {lost}"
        self._recorder.event("warn", "backend", "diag.tracing_limited", message)
        if rules := [rule.text for rule in fs_rules.denials(self._settings, "exec")]:
            message = "seccomp cannot report calls here, so the exec deny rules are NOT enforced"
            self._recorder.event("error", "backend", "diag.rules_unenforced", message, rules=rules)
            self._warnings.append(message)

    def _out_of_memory(self, report: Message) -> None:
        count, limit = report["count"], self._settings.memory or 0
        killed = "a process was" if count == 1 else f"{count} processes were"
        message = f"out of memory: {killed} killed at the limit of {limit >> 20} MiB (--memory)"
        self._recorder.event(
            "error", "backend", "run.out_of_memory", message, killed=count, limit_bytes=limit
        )
        self._warnings.append(message)

    async def close(self) -> LocalActivity:
        self.processes.close()
        warnings = [*self._warnings, *await self.workspace.close()]
        files, refused = self.workspace.files, self._denials.listed()
        changes = self.workspace.summary
        return {"files": files, "changes": changes, "refused": refused, "warnings": warnings}
