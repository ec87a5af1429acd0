"""Routes init's reports to their recorders: commands, denials and changes to the workspace."""

from typing import TYPE_CHECKING

from ..config.settings import SandboxSettings
from ..control.summary import LocalActivity
from ..guest import protocol
from ..record import events
from ..record.writer import Recorder
from ..sandbox import fs_rules
from ..sandbox.sandbox import Sandbox
from ..workspace.monitor_process import MonitorProcess
from .denials import DenialRecorder
from .init_client import InitClient
from .monitor_client import MonitorClient
from .processes import ProcessRecorder
from .work_log import WorkLog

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
        self.workspace = MonitorClient(monitor, recorder, init.fail_run)
        self.work = WorkLog(lambda: init.tell(protocol.GetWork()), relayed=sandbox.init.relayed)
        self._denials = DenialRecorder(settings, sandbox.mounts, recorder, self.processes)
        init.cause_of = self.processes.cause
        init.subscribe(protocol.ExecStarted, self.processes.launched)
        init.subscribe(protocol.ExecEnded, self.processes.ended)
        init.subscribe(protocol.ExecRefused, self._denials.command)
        init.subscribe(protocol.FileRefused, self._denials.file)
        init.subscribe(protocol.SocketRefused, self._denials.socket)
        init.subscribe(protocol.OomKilled, self._out_of_memory)
        init.subscribe(protocol.Work, self.work.add)

    def follow_model_calls(self) -> "ModelObserver":
        """Starts to link commands to tool calls. A run with no traffic is spared the import."""
        from ..llm.observer import ModelObserver

        self.processes.models = ModelObserver(self._recorder, self.workspace)
        return self.processes.models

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
        if rules := [rule.text for rule in fs_rules.denials(self._settings, "exec")]:
            message = f"{cause} the exec deny rules are NOT enforced"
            self._recorder.event(events.RulesUnenforced(msg=message, rules=rules))
            self._warnings.append(message)

    def _out_of_memory(self, report: protocol.OomKilled) -> None:
        count, limit = report.count, self._settings.memory or 0
        killed = "a process was" if count == 1 else f"{count} processes were"
        message = f"out of memory: {killed} killed at the limit of {limit >> 20} MiB (--memory)"
        self._recorder.event(events.OutOfMemory(msg=message, killed=count, limit_bytes=limit))
        self._warnings.append(message)

    async def close(self) -> LocalActivity:
        self.processes.close()
        warnings = [*self._warnings, *await self.workspace.close()]
        files, refused = self.workspace.files, self._denials.listed()
        changes = self.workspace.summary
        return {"files": files, "changes": changes, "refused": refused, "warnings": warnings}
