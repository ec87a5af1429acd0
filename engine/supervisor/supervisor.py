"""Wires a run's parts together, and takes it from its first span to its final signature."""

import asyncio
import os
import signal
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import uvloop

from ..control import summary
from ..control.messages import Question, Running, SandboxReady, destination_of
from ..control.summary import ExitReport
from ..export.outbox import ship_live, start_shippers
from ..guest.channel import Failed, MessageChannel
from ..guest.protocol import Disconnected, Reconnected, Terminal, connection_news
from ..housekeeping import background
from ..record import events, runs
from ..record.writer import Recorder
from ..util import paths
from ..util.errors import CrenelError
from ..workspace.monitor_process import MonitorProcess
from .activity.tracker import ActivityTracker
from .control_server import ControlServer
from .keys import Keys
from .monitor_client import MonitorClient
from .owner_link import OwnerLink
from .recording import phase, record_live
from .run_context import RunContext
from .run_result import RunResult
from .run_summary import run_summary
from .supervised_sandbox import PreparedSandbox, SupervisedSandbox

if TYPE_CHECKING:
    from .zones.group import ZoneGroup

# An approver program that answers within this many seconds spares the user the bell.
APPROVER_HEAD_START = 1


class Supervisor:
    def __init__(
        self,
        prepared: Sequence[PreparedSandbox],
        terminal: Terminal | None,
        monitor: MonitorProcess,
        recorder: Recorder,
        keys: Keys,
        owner: MessageChannel,
    ) -> None:
        """The first of `prepared` is the command's own sandbox."""
        self._settings = settings = prepared[0].settings
        self._terminal, self._recorder, self._owner = terminal, recorder, OwnerLink(owner)
        self._context = run = RunContext(settings, recorder, keys)
        self._main = main = SupervisedSandbox(run, prepared[0], terminal)
        self._workspace = MonitorClient(monitor, recorder, self._fail)
        self._result = RunResult(run)
        self._control = ControlServer(run, self._stop)
        self._zones: ZoneGroup | None = None
        if settings.zones:
            from .zones import group

            self._zones = group.ZoneGroup(run, prepared[1:])
            self._control.zones = self._zones.statuses
            self._control.kill_slow_zones = self._zones.kill_slow
        run.on_change = self._control.changed
        self._activity = activity = ActivityTracker(
            settings, recorder, main.init, main.console, main.proxy.in_flight
        )
        self._control.activity, activity.on_change = activity.record, self._control.changed
        main.outages.on_change += activity.connection_changed, self._tell_of_connection
        main.tool_listener = self._workspace
        main.on_models = lambda models: activity.follow(models.turns)
        main.processes.on_start = activity.process_started
        main.processes.on_end = activity.process_ended
        self._workspace.on_step = activity.step_taken
        self._workspace.on_slow_transfer = main.console.tell_of_slow_transfer
        for each in run:
            each.authorizer.on_question = partial(self._announce, each)
            each.authorizer.on_change = self._questions_changed
            each.authorizer.can_notify = activity.can_notify

    def run(self, notes: list[str], housekeeper: int | None) -> None:
        """Supervises the run, and exits. `notes` are for the banner; `housekeeper` is a child."""
        loop = uvloop.new_event_loop()
        if housekeeper:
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
            self._main.sandbox.backend.stop()
            self._owner.send(Failed(error=reason))
            await self._finish(None, reason)
        else:
            await self._finish(code, None)

    async def _start(self, notes: list[str]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._stop)
        with phase(self._recorder, "proxy/start"):
            await self._control.start()
            for each in self._context:
                each.outages.start()
        sandbox = self._main.sandbox
        writers = [
            each.sandbox.init.channel.socket for each in self._context if each.writes_workspace
        ]
        for each in self._context:
            if each.sandbox.init.relayed and each.settings.workspace != "none":
                self._workspace.follow_relay(
                    str(each.settings.project.workspace), each.sandbox.init
                )
        if self._zones:
            self._workspace.begin(writers)
            with phase(self._recorder, "zones/start"):
                await self._owner.keep_waiting(self._zones.start(self._owner.say))
        backend, image = sandbox.backend_name, sandbox.backend.image
        notes = notes + self._activity.notes()
        self._owner.send(
            SandboxReady(backend=backend, image=image, notes=notes, zones=self._control.zones())
        )
        detached = await self._owner.wait_for_begin()
        if not self._zones:
            self._workspace.begin(writers)
        await self._owner.keep_waiting(self._launch(detached=detached))
        self._owner.send(Running())
        if not detached:
            self._owner.watch(lambda: self._main.init.stop("SIGHUP"))

    async def _launch(self, *, detached: bool) -> None:
        main = self._main
        with phase(self._recorder, "container/start"):
            launched = await main.launch()
        if self._zones:
            self._zones.main_started()
        main.serve(launched, close_stdin=detached)
        self._activity.start(main.sandbox.mounts, self._terminal, captures=launched.captures)
        self._result.command_started(self._stop)

    async def _wait(self) -> int:
        self._main.span.start = time.time()
        self._recorder.open_span(self._main.span)
        try:
            return await self._main.init.exit_code()
        finally:
            self._recorder.end_span(self._main.span)

    async def _finish(self, code: int | None, error: str | None) -> None:
        self._result.command_ended(code)
        recorder, run, main = self._recorder, self._context, self._main
        with phase(recorder, "container/stop"):
            self._activity.stop()
            await main.close()
            if self._settings.limits:  # Its cgroup outlives init.
                main.sandbox.backend.stop()
            warnings = await self._zones.stop(code) if self._zones else []
            spending = await run.meter.close() if run.meter else None
            warnings += await self._workspace.close()
            for each in run:
                each.outages.close()
            if main.sandbox.backend.replicates:  # Its volume had to last until now.
                main.sandbox.backend.remove()
            if lost := self._workspace.transfer_error:
                kind = events.TransferLimited if error else events.RunFailed
                recorder.event(kind(msg=lost))
                error = f"{error}\n{lost}" if error and not lost.startswith(error) else lost
            warnings += map(recorder.redactor.text, await self._activity.close())
            outcome = run_summary(run, self._workspace, error, warnings, failed=code != 0)
            self._control.close()
            paths.remove_tree(paths.live_dir(recorder.run_id))
        if spending and (spending["cost"]["calls"] or spending["budget"]):
            outcome["spending"] = spending
        if self._zones:
            outcome["zones"] = self._zones.statuses()
        code, source = self._result.conclude(outcome, self._owner.signal)
        if not main.console.has_clients():
            summary.store(recorder.folder, recorder.redactor.value(outcome))
        recorder.close(code, source)
        report: ExitReport = {
            **outcome,
            "exit_code": code,
            "duration_ms": (time.time() - self._main.sandbox.began) * 1000,
            "record_failure": recorder.failure,
        }
        await main.console.end(report)
        self._activity.tell_of_end(code)
        start_shippers(self._settings)
        if spending and spending["cost"]["calls"]:
            from ..cost.ledger import ledger_entry

            ledger_entry(runs.load(recorder.folder))  # While the run's worktree still exists.
        os._exit(0)

    def _stop(self) -> None:
        self._owner.give_up()
        self._main.init.stop()

    def _fail(self, reason: str) -> None:
        self._owner.give_up(reason)
        self._main.init.fail_run(reason)

    def _announce(self, asker: SupervisedSandbox, question: Question) -> None:
        def if_still_waiting() -> None:
            waiting = (each for each in asker.authorizer.questions() if each["state"] == "waiting")
            if any(each["id"] == question["id"] for each in waiting):
                self._main.console.announce(asker.proxy.with_size(question))
                asker.execs.announce(asker.proxy.with_size(question))
                self._activity.asked(question)
                if self._owner.is_waiting:
                    short_id = self._recorder.run_id[:8]
                    need = f"a request to {destination_of(question)} waits for your answer"
                    self._owner.say(asker.named(f"{need} → crenel {short_id}"))

        delay = APPROVER_HEAD_START if self._settings.approver else 0
        asyncio.get_running_loop().call_later(delay, if_still_waiting)

    def _tell_of_connection(self, notice: Disconnected | Reconnected) -> None:
        if self._owner.is_waiting:
            self._owner.say(connection_news(notice))
        else:
            self._main.console.tell_of_connection(notice)

    def _questions_changed(self) -> None:
        self._activity.keep_questions(self._context.questions)
        self._control.changed()

    def _fault(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = repr(context.get("exception"))
        self._recorder.event(events.Fault(msg=context["message"], error=error))
