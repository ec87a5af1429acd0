"""Wires a run's parts together, and takes it from its first span to its final signature."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from typing import Any

import uvloop

from ..approvals.authorizer import Authorizer
from ..config.settings import Settings, Terminal
from ..control import summary
from ..control.dashboard_lock import any_dashboard
from ..control.frames import ExitReport, RunSummary
from ..control.messages import Question
from ..export.live import ship_live, shipping_warnings, start_shippers
from ..guest.channel import MessageChannel
from ..housekeeping import background
from ..process import descriptors
from ..record.schema import ExitSource
from ..record.spans import OpenSpan
from ..sandbox.sandbox import Sandbox
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import MonitorProcess
from .console import Console
from .control_server import ControlServer
from .init_client import InitClient
from .keys import Keys
from .port_forward import PortForwarder
from .preflight import preflight
from .proxy_listener import ProxyListener
from .recording import open_record, phase, record_live
from .sandbox_events import SandboxEvents

CRENEL_FAILED = 125
# An approver program that answers within this many seconds spares the user the bell.
APPROVER_HEAD_START = 1


def supervise(
    settings: Settings,
    terminal: Terminal | None,
    run_id: str,
    sandbox: Sandbox,
    monitor: MonitorProcess,
    keys: Keys,
    launcher: MessageChannel,
) -> None:
    forwarder = PortForwarder(settings.ports)
    # First, since the check of a VM's shares puts a file into the workspace for a moment.
    monitor.wait_until_ready()
    sandbox.connect(keys.authority_pem)
    housekeeper = background.start()
    # Every request in flight takes two descriptors. The command keeps the user's own limit.
    descriptors.raise_limit()
    loop = uvloop.new_event_loop()
    loop.call_later(background.DONE_WITHIN, os.waitpid, housekeeper, os.WNOHANG)
    supervisor = Supervisor(settings, terminal, run_id, sandbox, monitor, keys, forwarder, launcher)
    loop.run_until_complete(supervisor.run())


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        terminal: Terminal | None,
        run_id: str,
        sandbox: Sandbox,
        monitor: MonitorProcess,
        keys: Keys,
        forwarder: PortForwarder,
        launcher: MessageChannel,
    ) -> None:
        self._sandbox, self._forwarder, self._launcher = sandbox, forwarder, launcher
        self._terminal, self._settings = terminal, settings
        credentials, redactor = preflight(
            settings,
            sandbox,
            lambda text: launcher.send("progress", text=text),
            attended=bool(terminal),
        )
        self._notes = monitor.notes
        self._recorder = recorder = open_record(settings, run_id, sandbox, keys, redactor)
        self._waiting = OpenSpan("container/wait")
        self._init = InitClient(sandbox.channel)
        self._events = SandboxEvents(
            settings, sandbox, monitor, recorder, self._init, self._waiting.id
        )
        relay = self._init if sandbox.backend.relayed else None
        self._console = Console(recorder, terminal, relay)
        self._init.handlers |= self._console.handlers
        self._authorizer = authorizer = Authorizer(settings, recorder, self._can_answer)
        self._proxy = ProxyListener(
            settings,
            authorizer,
            recorder,
            keys,
            self._init,
            self._waiting.id,
            credentials,
            self._events.follow_model_calls,
        )
        self._control = ControlServer(
            recorder, authorizer, self._proxy, self._console, self._init, self._events.work
        )
        authorizer.on_question = self._announce
        self._notice_delay = APPROVER_HEAD_START if settings.approver else 0

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._fault)
        record_live(self._recorder)
        ship_live(self._settings, self._recorder)
        code: int = CRENEL_FAILED
        source: ExitSource = "crenel"
        try:
            await self._start()
            code, source = await self._wait(), "command"
        except Exception as error:
            reason = str(error) if isinstance(error, CrenelError) else repr(error)
            self._recorder.event("error", "supervisor", "run.failed", reason)
            self._sandbox.remove()
            with suppress(ConnectionError):
                self._launcher.send("failed", error=reason)
            await self._finish(code, source, reason)
        else:
            await self._finish(code, source, None)

    async def _start(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._init.stop)
        with phase(self._recorder, "proxy/start"):
            await self._control.start()
            self._proxy.listen(self._sandbox.resolver, self._sandbox.listener)
        backend = self._sandbox.backend
        self._launcher.send("ready", backend=backend.name, image=backend.image, notes=self._notes)
        detached = await self._wait_for_begin()
        with phase(self._recorder, "container/start"):
            self._events.workspace.begin(self._sandbox.channel.socket)
            launched = self._sandbox.launch(self._terminal)
        self._init.start()
        self._proxy.listen_fallback_ports(launched.listeners)
        if launched.listeners:
            self._events.warn_of_no_tracing()
        self._console.start(launched, close_stdin=detached)
        self._forwarder.start(self._init)
        with suppress(ConnectionError):
            self._launcher.send("running")
        if not detached:
            loop.add_reader(self._launcher.socket, self._owner_left)

    async def _wait_for_begin(self) -> bool:
        """Waits for "begin" while the first client attaches.

        Returns whether the run is detached.
        """
        loop = asyncio.get_running_loop()
        arrived = asyncio.Event()
        loop.add_reader(self._launcher.socket, arrived.set)
        await arrived.wait()
        loop.remove_reader(self._launcher.socket)
        try:
            return self._launcher.receive()["detached"]
        except EOFError:
            raise CrenelError("the run was given up before its command began") from None

    def _owner_left(self) -> None:
        asyncio.get_running_loop().remove_reader(self._launcher.socket)
        try:
            self._launcher.receive()
        except EOFError:
            self._init.stop("SIGHUP")

    async def _wait(self) -> int:
        self._waiting.start = time.time()
        self._recorder.open_span(self._waiting)
        try:
            return await self._init.exit_code()
        finally:
            self._recorder.end_span(self._waiting)

    async def _finish(self, code: int, source: ExitSource, error: str | None) -> None:
        recorder = self._recorder
        with phase(recorder, "container/stop"):
            self._console.drain()
            self._authorizer.close()
            await self._proxy.close()
            local = await self._events.close()
            local["warnings"] += self._proxy.warnings()
            local["warnings"] += shipping_warnings(self._settings)
            self._control.close()
            self._forwarder.close()
            paths.remove_tree(paths.live_dir(recorder.run_id))
        outcome: RunSummary = {
            "error": error,
            "blocked": self._authorizer.blocked(),
            "local": local,
        }
        if not self._console.has_clients():
            summary.store(recorder.folder, recorder.redactor.value(outcome))
        recorder.close(code, source)
        report: ExitReport = {
            **outcome,
            "exit_code": code,
            "duration_ms": (time.time() - self._sandbox.began) * 1000,
            "record_failure": recorder.failure,
        }
        await self._console.end(report)
        start_shippers(self._settings)
        os._exit(0)

    def _announce(self, question: Question) -> None:
        def if_still_waiting() -> None:
            waiting = (each for each in self._authorizer.questions() if each["state"] == "waiting")
            if any(each["id"] == question["id"] for each in waiting):
                self._console.announce(question)

        asyncio.get_running_loop().call_later(self._notice_delay, if_still_waiting)

    def _can_answer(self) -> bool:
        return self._console.has_person() or any_dashboard()

    def _fault(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = repr(context.get("exception"))
        self._recorder.event("error", "supervisor", "diag.fault", context["message"], error=error)
