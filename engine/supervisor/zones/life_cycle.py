"""Takes one zone from its launch to its end, and records each change of its state."""

import asyncio
import math
import time
from contextlib import suppress

from ...control.summary import ZoneState, ZoneStatus, advice
from ...guest.protocol import SendSignal
from ...record import events
from ...util.clock import duration
from ...util.errors import CrenelError
from ...util.text import clip, first_few, first_lines, plain_line
from ..supervised_sandbox import SupervisedSandbox
from . import zone_events
from .readiness import until_listening

# Seconds between the stop signal and SIGKILL, as Docker allows.
STOP_GRACE = 10
# From here on the user may cut that short. An earlier Ctrl-C was meant for the command, and must
# not cost a database its last save.
SLOW_STOP = 2
# After SIGKILL, init has this many seconds to say so before its sandbox is removed.
KILL_PATIENCE = 5
# A zone with no other sign of readiness has started if its command lasts this many seconds.
PROBATION = 0.1
# Characters of each line of the last output.
LINE_SHOWN = 300
BLOCKED_SHOWN = 5


class ZoneLifeCycle:
    def __init__(self, zone: SupervisedSandbox) -> None:
        self.zone, self.name = zone, str(zone.name)
        self.state: ZoneState = "waiting"
        self.problem = ""
        """Why it did not start, how it died, or that it had to be killed."""
        self._code: int | None = None
        self._stopping = self._is_slow_to_stop = False
        self._ended: asyncio.Task[None] | None = None
        if zone.stdio_server:
            zone.stdio_server.on_death = self._server_died
            zone.stdio_server.on_start = self._server_started

    def status(self) -> ZoneStatus:
        sandbox = self.zone.sandbox
        return ZoneStatus(
            name=self.name,
            state=self.state,
            backend=sandbox.backend_name,
            image=sandbox.backend.image,
            listen=[*self.zone.settings.listen],
            exit_code=self._code,
        )

    @property
    def _exposed(self) -> list[int]:
        exposed = self.zone.sandbox.backend.defaults.exposed
        return [port for port in self.zone.settings.listen if f"{port}/tcp" in exposed]

    @property
    def wait_notice(self) -> str:
        """Says what it is waited for, also when its ports seem to be there already."""
        found = {each["port"] for each in self.zone.ports.ports() if each["listening"]}
        return self.awaited + " at all addresses" * bool(found.intersection(self._exposed))

    @property
    def awaited(self) -> str:
        """Says what it must do to be ready, such as `listen on ports 80, 443`."""
        if ports := self.zone.settings.listen:
            return f"listen on port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}"
        return "answer MCP's initialize on stdout" if self.zone.settings.stdio else "finish"

    async def start(self) -> None:
        """Launches the command, and returns once it answers. Raises `CrenelError`."""
        zone = self.zone
        try:
            launched = await zone.launch()
        except CrenelError as error:
            raise self._failure(str(error)) from None
        zone_events.record_start(zone)
        zone.recorder.open_span(zone.span)
        zone.serve(launched, close_stdin=True)
        self._set("starting")
        self._ended = asyncio.create_task(self._until_ended())
        await self._until_ready(self._ended)
        if self.state == "exited":
            await asyncio.shield(self._ended)
        else:
            zone_events.record_ready(zone)
            self._set("ready")
        zone.init.start_is_over.set()

    async def stop(self) -> None:
        """Ends the zone, at whatever stage it is, and waits until its sandbox has gone."""
        zone, self._stopping = self.zone, True
        if not self._ended:
            await self._close()
            self._set("failed" if self.problem else "stopped")
            return
        if zone.stdio_server:
            await zone.stdio_server.stop()
        signal, began = zone.sandbox.stop_signal, time.monotonic()
        zone.init.stop(signal, STOP_GRACE)
        await asyncio.wait([self._ended], timeout=SLOW_STOP)
        if zone.init.is_running:
            self._is_slow_to_stop = True
            zone.run.main.console.tell_of_slow_stop(self.name)
        await asyncio.wait([self._ended], timeout=STOP_GRACE - SLOW_STOP + KILL_PATIENCE)
        zone.init.fail_run("its sandbox does not answer")
        await self._ended
        if time.monotonic() - began >= STOP_GRACE and not self.problem:
            self.problem = f"was killed, as it still ran {STOP_GRACE}s after {signal}"

    def kill_if_slow(self) -> None:
        if self._is_slow_to_stop and self.zone.init.tell(SendSignal(name="SIGKILL")):
            self.problem = self.problem or "was killed at your request, before it had stopped"

    async def _until_ready(self, ended: asyncio.Task[None]) -> None:
        settings = self.zone.settings
        ready: asyncio.Task[str | None]
        if self.zone.stdio_server:
            ready = asyncio.create_task(self.zone.stdio_server.try_out())
        elif settings.listen:
            ready = asyncio.create_task(
                until_listening(self.zone.init, settings.listen, self._exposed)
            )
        else:
            ready = asyncio.create_task(asyncio.sleep(math.inf if settings.job else PROBATION))
        try:
            done, _ = await asyncio.wait(
                [ready, ended], timeout=settings.start_timeout, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            ready.cancel()
        if self.state == "failed":
            await asyncio.shield(ended)
            early = f", and did not {self.awaited}" * bool(settings.listen)
            hint = ". A server must stay in the foreground" * (self._code == 0)
            raise self._failure(self.problem + early + hint)
        if not done and self.state == "starting":
            found = [each["port"] for each in self.zone.ports.ports() if each["listening"]]
            if settings.listen and {*settings.listen} <= {*found}:  # Only busy, or on loopback.
                return
            within = f"within {duration(settings.start_timeout * 1000)} (start_timeout)"
            others = f". It listens on {first_few([*map(str, found)])}" if found else ""
            raise self._failure(f"it did not {self.awaited} {within}{others}")
        if ready in done and (ending := ready.result()):
            await self.zone.console.finish_recording()
            raise self._failure(f"its command {ending}, and did not {self.awaited}")

    def _server_died(self, ending: str) -> None:
        """Marks a stdio zone until its server is next started. The summary tells of it anyway."""
        if self.state in ("ready", "died") and self.zone.init.is_running:
            self.problem = f"lost its MCP server, which {ending}{self._last_output()}"
            self._set("died")

    def _server_started(self) -> None:
        if self.state == "died" and self.zone.init.is_running:
            self._set("ready")

    async def _until_ended(self) -> None:
        zone = self.zone
        try:
            self._code = await zone.init.exit_code()
            how = f"its command exited {self._code}"
        except CrenelError as error:
            how = str(error)
        if self._stopping or self.state == "failed":
            state = "failed" if self.state == "failed" else "stopped"
        elif self._code == 0 and not zone.settings.listen:
            state = "exited"
        else:
            state, self.problem = "failed" if self.state == "starting" else "died", how
        self.state = state
        await self._close()
        if state == "died":
            after = duration((time.time() - zone.span.start) * 1000)
            self.problem = f"died after {after}: {how}{self._last_output()}"
        is_fault = state in ("died", "failed")
        zone_events.record_exit(zone, self._code, stopped=self._stopping, is_fault=is_fault)
        zone.recorder.end_span(zone.span, failed=is_fault)
        self._set(state)

    async def _close(self) -> None:
        zone = self.zone
        if self._code is None:  # It may still run, and its output would never end.
            await asyncio.to_thread(zone.sandbox.backend.remove)
        await zone.close()
        zone.recorder.output.close()
        zone.init.start_is_over.set()
        # Its data is free for another run only once the container has gone.
        with suppress(OSError):
            await asyncio.to_thread(zone.sandbox.backend.remove)

    def _failure(self, reason: str) -> CrenelError:
        """Records that the zone has not started, and returns the error that ends the run."""
        message = f"zone {self.name} did not start: {reason}"
        self.zone.recorder.event(events.ZoneFailed(msg=message, reason=reason))
        self.problem = reason
        self._set("failed")
        notes = "".join(f"\n{note}" for note in self.zone.sandbox.notes)  # No banner has them.
        return CrenelError(message + self._last_output() + self._blocked() + notes)

    def _last_output(self) -> str:
        lines = [
            clip(plain_line(line), LINE_SHOWN) for line in self.zone.recorder.output.last_lines()
        ]
        return "".join(f"\n| {line}" for line in lines)

    def _blocked(self) -> str:
        """Names what the zone was refused. A run that fails to start prints no summary."""
        rows = [*self.zone.authorizer.blocked(), *self.zone.denials.listed()]
        lines = [f"blocked {row['destination']}   {advice(row)}" for row in rows]
        lines = first_lines([*lines, *self.zone.denials.warnings], BLOCKED_SHOWN)
        return "".join(f"\n{self.zone.recorder.redactor.text(line)}" for line in lines)

    def _set(self, state: ZoneState) -> None:
        self.state = state
        self.zone.run.on_change()
