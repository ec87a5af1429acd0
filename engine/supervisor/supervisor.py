"""Wires a run's parts together, and takes it from its first span to its final signature."""

import asyncio
import os
import signal
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import uvloop

from ..approvals.authorizer import Authorizer
from ..config.settings import Settings
from ..control import summary
from ..control.dashboard_lock import any_dashboard
from ..control.messages import Question, Running, SandboxReady, StartCommand
from ..control.summary import ExitReport, LocalActivity, RunSummary
from ..export.outbox import ship_live, shipping_warnings, start_shippers
from ..guest.channel import Failed, MessageChannel
from ..guest.protocol import GetWork, Terminal, Work
from ..housekeeping import background
from ..process.imports import frozen_imports
from ..process.spawn import expect
from ..record import events, runs
from ..record.spans import OpenSpan
from ..record.writer import Recorder
from ..sandbox.sandbox import Sandbox
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import MonitorProcess
from . import port_forward
from .activity.tracker import ActivityTracker
from .console import Console
from .control_server import ControlServer
from .denials import DenialRecorder
from .exec_server import ExecServer
from .hints.collector import Hints
from .init_client import InitClient
from .keys import Keys
from .monitor_client import MonitorClient
from .processes import ProcessRecorder
from .proxy_listener import ProxyListener
from .recording import phase, record_live
from .work_log import WorkLog

if TYPE_CHECKING:
    from ..cost.meter import CostMeter
    from ..credentials.runtime_secrets import Credential
    from ..proxy.server import Proxy

CRENEL_FAILED = 125
# An approver program that answers within this many seconds spares the user the bell.
APPROVER_HEAD_START = 1


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        terminal: Terminal | None,
        sandbox: Sandbox,
        monitor: MonitorProcess,
        recorder: Recorder,
        keys: Keys,
        credentials: "Sequence[Credential]",
        ports: port_forward.PublishedPorts,
        owner: MessageChannel,
    ) -> None:
        self._settings, self._terminal, self._sandbox = settings, terminal, sandbox
        self._recorder, self._owner = recorder, owner
        self._waiting = OpenSpan("container/wait")
        self._init = init = InitClient(sandbox.init.channel)
        self._processes = ProcessRecorder(recorder, self._waiting.id, init)
        self._denials = DenialRecorder(settings, sandbox, recorder, self._processes, init)
        self._ports = port_forward.PortForwarder(ports, recorder, init)
        self._execs = ExecServer(recorder, init, self._processes, str(settings.project.workspace))
        redactor, published = recorder.redactor, self._ports.published
        self._hints = Hints(
            settings, sandbox, init, self._processes, self._denials, redactor, published
        )
        self._ssh_agent = None
        if settings.ssh:
            from .ssh_agent import SshAgentProxy

            self._ssh_agent = SshAgentProxy(settings.ssh, recorder, init)
        self._workspace = MonitorClient(monitor, recorder, init.fail_run)
        work = WorkLog(lambda: init.tell(GetWork()), relayed=sandbox.init.relayed)
        init.subscribe(Work, work.add)
        self._console = Console(
            recorder, terminal, init, relayed=sandbox.init.relayed, reads_screen=settings.screen
        )
        self._console.on_output = self._hints.output.add
        self._authorizer = authorizer = Authorizer(settings, recorder, self._can_answer)

        self._meter: CostMeter | None = None

        def make_proxy() -> "Proxy":
            with frozen_imports():
                from ..llm.observer import ModelObserver
                from ..proxy.ca import CertificateAuthority
                from ..proxy.metering import add_meter
                from ..proxy.server import Proxy

            self._processes.models = models = ModelObserver(recorder, self._workspace)
            self._activity.follow(models.turns)
            models.tools.on_result = self._denials.read_tool_result
            authority = CertificateAuthority(keys.authority_name, keys.authority_secret)
            span, key = self._waiting.id, keys.signing_secret
            proxy = Proxy(settings, authorizer, recorder, authority, span, credentials, models, key)
            self._meter = meter = add_meter(proxy, models, settings)
            meter.on_change = lambda: self._control.show_spending(meter.spending())
            meter.on_change()
            return proxy

        self._proxy = ProxyListener(make_proxy, recorder, init)
        self._control = ControlServer(
            recorder, authorizer, self._proxy, self._console, init, work, self._execs, self._ports
        )
        authorizer.on_question = self._announce
        self._activity = activity = ActivityTracker(
            settings, recorder, init, self._console, self._proxy.in_flight
        )
        self._control.activity, activity.on_change = activity.record, self._control.changed
        self._processes.on_start = activity.process_started
        self._processes.on_end = activity.process_ended
        self._workspace.on_step = activity.step_taken
        authorizer.on_change = self._questions_changed

    def run(self, notes: list[str], housekeeper: int) -> None:
        """Supervises the run, and exits. `notes` are for the banner; `housekeeper` is a child."""
        loop = uvloop.new_event_loop()
        loop.call_later(background.DONE_WITHIN, os.waitpid, housekeeper, os.WNOHANG)
        loop.run_until_complete(self._run(notes))

    async def _run(self, notes: list[str]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._fault)
        record_live(self._recorder)
        ship_live(self._settings, self._recorder)
        try:
            await self._start(notes)
            code = await self._wait()
        except Exception as error:
            reason = str(error) if isinstance(error, CrenelError) else repr(error)
            self._recorder.event(events.RunFailed(msg=reason))
            self._sandbox.backend.remove()
            self._owner.send_unless_gone(Failed(error=reason))
            await self._finish(CRENEL_FAILED, reason)
        else:
            await self._finish(code, None)

    async def _start(self, notes: list[str]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._init.stop)
        with phase(self._recorder, "proxy/start"):
            await self._control.start()
            self._proxy.listen(self._sandbox.init.resolver, self._sandbox.init.listener)
        backend, image = self._sandbox.backend_name, self._sandbox.backend.image
        notes = notes + self._activity.notes()
        self._owner.send(SandboxReady(backend=backend, image=image, notes=notes))
        detached = await self._wait_for_begin()
        with phase(self._recorder, "container/start"):
            self._workspace.begin(self._sandbox.init.channel.socket)
            launched = self._sandbox.launch(self._terminal)
        variables = self._sandbox.environment
        self._recorder.event(events.RunEnvironment(msg="sandbox environment", vars=variables))
        inputs, outputs, listeners = launched.split()
        self._init.start()
        if self._ssh_agent:
            self._ssh_agent.start()
        self._proxy.listen_fallback_ports(listeners)
        if not launched.captures:
            self._denials.warn_of_no_tracing()
        self._console.start(inputs, outputs, close_stdin=detached)
        self._activity.start(self._sandbox.mounts, self._terminal, captures=launched.captures)
        self._ports.start()
        self._owner.send_unless_gone(Running())
        if not detached:
            loop.add_reader(self._owner.socket, self._owner_left)

    async def _wait_for_begin(self) -> bool:
        """Waits while the first client attaches. Returns whether the run is detached."""
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        loop.add_reader(self._owner.socket, arrived.set)
        await arrived.wait()
        loop.remove_reader(self._owner.socket)
        lost = "the run was given up before its command began"
        return expect(self._owner, StartCommand, lost).detached

    def _owner_left(self) -> None:
        asyncio.get_running_loop().remove_reader(self._owner.socket)
        try:
            self._owner.receive()
        except EOFError:
            self._init.stop("SIGHUP")

    async def _wait(self) -> int:
        self._waiting.start = time.time()
        self._recorder.open_span(self._waiting)
        try:
            return await self._init.exit_code()
        finally:
            self._recorder.end_span(self._waiting)

    async def _finish(self, code: int, error: str | None) -> None:
        recorder = self._recorder
        with phase(recorder, "container/stop"):
            self._activity.stop()
            self._console.drain()
            self._execs.close()
            about_ssh = self._ssh_agent.close() if self._ssh_agent else []
            await self._proxy.settle()
            self._authorizer.close()
            await self._proxy.close()
            self._hints.output.close()
            spending = await self._meter.close() if self._meter else None
            self._denials.close()
            self._processes.close()
            await self._console.finish_recording()
            warnings = [*self._denials.warnings, *await self._workspace.close()]
            warnings += map(recorder.redactor.text, [*about_ssh, *await self._activity.close()])
            blocked = self._authorizer.blocked()
            warnings += self._hints.warnings(bool(code), blocked, self._proxy.name_of)
            local: LocalActivity = {
                "files": self._workspace.files,
                "changes": self._workspace.summary,
                "refused": self._denials.listed(),
                "warnings": warnings + self._proxy.warnings() + shipping_warnings(self._settings),
            }
            self._control.close()
            self._ports.close()
            paths.remove_tree(paths.live_dir(recorder.run_id))
        outcome: RunSummary = {
            "error": error,
            "blocked": blocked,
            "blocked_totals": self._authorizer.blocked_totals(),
            "secrets": self._authorizer.secrets.uses(),
            "local": local,
        }
        if spending and (spending["cost"]["calls"] or spending["budget"]):
            outcome["spending"] = spending
        if not self._console.has_clients():
            summary.store(recorder.folder, recorder.redactor.value(outcome))
        recorder.close(code, "command" if error is None else "crenel")
        report: ExitReport = {
            **outcome,
            "exit_code": code,
            "duration_ms": (time.time() - self._sandbox.began) * 1000,
            "record_failure": recorder.failure,
        }
        await self._console.end(report)
        self._activity.tell_of_end(code)
        start_shippers(self._settings)
        if spending and spending["cost"]["calls"]:
            from ..cost.ledger import ledger_entry

            ledger_entry(runs.load(recorder.folder))  # While the run's worktree still exists.
        os._exit(0)

    def _announce(self, question: Question) -> None:
        def if_still_waiting() -> None:
            waiting = (each for each in self._authorizer.questions() if each["state"] == "waiting")
            if any(each["id"] == question["id"] for each in waiting):
                self._console.announce(self._proxy.with_size(question))
                self._execs.announce(self._proxy.with_size(question))
                self._activity.asked(question)

        delay = APPROVER_HEAD_START if self._settings.approver else 0
        asyncio.get_running_loop().call_later(delay, if_still_waiting)

    def _questions_changed(self) -> None:
        self._activity.keep_questions(self._authorizer.questions)
        self._control.changed()

    def _can_answer(self) -> bool:
        return self._console.has_person() or any_dashboard()

    def _fault(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = repr(context.get("exception"))
        self._recorder.event(events.Fault(msg=context["message"], error=error))
